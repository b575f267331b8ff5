#pragma once

// The requests that use buffers. In a collective, a list has one buffer for each rank that takes
// part, in order. All buffers have one type, and n is the number of those ranks.

#include <regroup/buffer.hpp>
#include <regroup/host_data.hpp>
#include <regroup/options.hpp>
#include <regroup/rank_set.hpp>
#include <regroup/reduction.hpp>

#include <string>
#include <variant>
#include <vector>

#pragma GCC visibility push(default)
namespace regroup {

/// The request has finished on every rank.
struct done {
  /// The epoch of the communicator that the request ran on, or 0.
  epoch_id epoch = 0;
  /// The number of attempts, which is more than 1 if faults made the world send work again. The
  /// request took effect once all the same.
  std::uint32_t attempts = 0;
  /// The ranks that took part, whose number is what `avg` divides by.
  rank_set ranks{};
  /// How long the slowest rank's device took, if the request was `timed`.
  duration device_time{};
};

/// Makes a new buffer of `count` zeroes.
struct allocate {
  using reply = any_buffer;

  rank_id rank = 0;
  dtype type = dtype::f32;
  std::size_t count = 0;
  regroup::options options{};
  /// A buffer with a name lives until that is dropped, and has pages of its own.
  std::string name{};
  /// The shape under which a named buffer is listed and saved. Empty means one dimension.
  std::vector<std::size_t> shape{};
};

/// Makes a new host buffer of `count` zeroes, which that rank's worker pins.
struct allocate_host {
  using reply = host_buffer;

  rank_id rank = 0;
  dtype type = dtype::f32;
  std::size_t count = 0;
  regroup::options options{};
};

/// Copies one buffer to another. Types and counts must match, and the two must not overlap. Between
/// ranks it is a `send_recv`. From a host buffer it is an upload, and to one a download, within a
/// rank and with no copy in between.
struct copy {
  using reply = done;

  any_buffer from;
  any_buffer to;
  regroup::options options{};
};

/// Waits until no earlier request uses the buffer, those that failed in flight included.
struct await_buffer {
  using reply = done;

  any_buffer buffer;
  regroup::options options{};
};

/// Overwrites all of `to`. Type and count must match.
struct upload {
  using reply = done;

  any_buffer to;
  host_data data;
  regroup::options options{};
};

struct download {
  using reply = host_data;

  any_buffer from;
  regroup::options options{};
};

/// Combines the inputs element by element, and gives every rank the same bits.
struct all_reduce {
  using reply = done;

  buffer_list inputs;
  reduction op{};
  /// The buffers for the result. If the list is empty, the request works in place.
  buffer_list outputs{};
  regroup::options options{};
};

/// Combines the inputs element by element, and gives the result to `root`.
struct reduce {
  using reply = done;

  buffer_list inputs;
  rank_id root = 0;
  reduction op{};
  /// The buffer for the result. If it is empty, the request works in place on the root.
  any_buffer output{};
  regroup::options options{};
};

/// Each input has n blocks. The i-th rank gets the combination of every rank's i-th block.
struct reduce_scatter {
  using reply = done;

  buffer_list inputs;
  reduction op{};
  /// If there are no outputs, each rank's result goes in place, to its own block of its input.
  buffer_list outputs{};
  regroup::options options{};
};

/// Copies the root's input to every output.
struct broadcast {
  using reply = done;

  buffer_list outputs;
  rank_id root = 0;
  /// If the input is empty, the request works in place: the root's output is then the input.
  any_buffer input{};
  regroup::options options{};
};

/// Each output has n blocks, and gets every rank's input in order.
struct all_gather {
  using reply = done;

  /// If there are no inputs, the request works in place, from each rank's own block of its output.
  buffer_list inputs;
  buffer_list outputs;
  regroup::options options{};
};

/// The root's output has n blocks, and gets every rank's input in order. The root's input may be
/// its own block of the output.
struct gather {
  using reply = done;

  buffer_list inputs;
  rank_id root = 0;
  any_buffer output{};
  regroup::options options{};
};

/// The root's input has n blocks, and the i-th rank gets the i-th. The root's output may be its own
/// block of the input.
struct scatter {
  using reply = done;

  buffer_list outputs;
  rank_id root = 0;
  any_buffer input{};
  regroup::options options{};
};

/// All buffers have n blocks. Block j of the i-th input becomes block i of the j-th output.
struct all_to_all {
  using reply = done;

  buffer_list inputs;
  buffer_list outputs;
  regroup::options options{};
};

/// The i-th rank sends `counts[i][j]` elements to the j-th. An input holds what it sends to each
/// rank in turn, and an output what it gets from each in turn, with no gaps.
struct all_to_all_v {
  using reply = done;

  buffer_list inputs;
  buffer_list outputs;
  std::vector<std::vector<std::size_t>> counts;
  regroup::options options{};
};

/// Copies between two ranks, or within one.
struct send_recv {
  using reply = done;

  any_buffer from;
  any_buffer to;
  regroup::options options{};
};

using collective = std::variant<all_reduce, reduce, reduce_scatter, broadcast, all_gather, gather,
                                scatter, all_to_all, all_to_all_v, send_recv>;

/// The names of the alternatives of `collective`, in order.
std::vector<std::string> collective_names();

/// Runs many collectives on one team, with one reply and one verdict. None may write what another
/// uses, or have options of its own.
struct group {
  using reply = done;

  std::vector<collective> operations;
  regroup::options options{};
};

/// One rank's part of a collective other than `send_recv`. Its lists hold only this rank's buffer
/// or row of counts, and what belongs to the root is left out on the others. Each rank is answered
/// when the collective is done.
///
/// A rank's k-th join under a name, on one team, meets the k-th of every other rank, even if an
/// earlier round failed or this one is refused. With `may_shrink`, a rank that has been down meets
/// the first round that is opened after it is back.
struct join {
  using reply = done;

  std::string name;
  rank_id rank = 0;
  collective operation;
  regroup::options options{};
};

} // namespace regroup
#pragma GCC visibility pop
