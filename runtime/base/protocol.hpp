#pragma once

// What a world and its workers say to each other. Every message is plain bytes with no pointer in
// it, and some are followed by a tail of further bytes.

#include "kernels/segment.hpp"

#include <regroup/dtype.hpp>
#include <regroup/events.hpp>
#include <regroup/ids.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <variant>

namespace regroup::runtime {

using arena_id = std::uint32_t;
using byte_view = std::span<const std::byte>;

/// A set of ranks with a communicator of its own.
using team_id = std::uint32_t;
inline constexpr team_id whole_world = 0;

/// `host` memory is mapped in the service too, and pinned in a worker that has a GPU.
enum class memory_kind : std::uint8_t { device, host };

/// An address that means the same to every worker. Arena 0 is nowhere.
struct place {
  arena_id arena = 0;
  std::uint64_t offset = 0;

  friend auto operator<=>(const place&, const place&) = default;
};

constexpr place operator+(place base, std::uint64_t bytes) {
  return {base.arena, base.offset + bytes};
}

/// Names one rank's share of one attempt at one request.
struct ticket {
  std::uint32_t entry = 0;
  std::uint32_t member = 0;
  std::uint64_t attempt = 0;
};

/// Names a communicator.
struct comm_id {
  team_id team = whole_world;
  epoch_id epoch = 0;

  friend auto operator<=>(const comm_id&, const comm_id&) = default;
};

enum class step_kind : std::uint8_t {
  zero,
  copy,
  upload,
  download,
  await,
  // Collectives, in the order of their shapes.
  all_reduce,
  reduce,
  reduce_scatter,
  broadcast,
  all_gather,
  gather,
  scatter,
  all_to_all,
  all_to_all_v,
  send_recv
};

constexpr bool is_collective(step_kind kind) {
  return kind >= step_kind::all_reduce;
}

/// The service's side of an upload or a download. `owner` keeps the bytes alive.
struct payload {
  std::shared_ptr<const void> owner{};
  const std::byte* source = nullptr;
  std::byte* destination = nullptr;
  std::uint64_t bytes = 0;
};

/// What is the same on every rank. Work that is not collective counts in bytes.
struct operation {
  step_kind kind = step_kind::zero;
  dtype type = dtype::u8;
  op reduction = op::sum;
  /// A PreMulSum: each member's input is first multiplied by its factor.
  bool scaled = false;
  /// Members, not ranks. A send_recv goes from `root` to `peer`.
  std::uint16_t root = 0;
  std::uint16_t peer = 0;
  std::uint64_t count = 0;

  friend bool operator==(const operation&, const operation&) = default;
};

/// One transfer, or one collective on one rank. The steps of a ticket arrive together, and finish
/// as one. The tail holds the counts of an all_to_all_v.
struct step {
  runtime::ticket ticket{};
  comm_id comm{};
  operation what{};
  place input{};
  place output{};
  /// If `factor` is nowhere, `factor_bits` holds the value.
  place factor{};
  std::uint64_t factor_bits = 0;
  std::uint64_t tag = 0;
  bool last = true;
};

/// Starts the collective steps sent since the last one. NCCL must be given the same groups on every
/// rank, so it is the world that says where they end.
struct launch {};

/// Work for the backend. The segments of a ticket arrive together, and finish as one. The tail
/// holds places: the sources, the destinations, and any factors. A factor in arena 0 has its bits
/// in the offset.
struct segment {
  runtime::ticket ticket{};
  /// The communicator whose end cuts it off. Epoch 0 is none.
  comm_id comm{};
  kernels::recipe what{};
  std::uint64_t tag = 0;
  memory_kind from = memory_kind::device;
  memory_kind to = memory_kind::device;
  /// It writes a collective's in-place outputs, past the commit point.
  bool restores = false;
  bool last = true;
};

struct create_arena {
  arena_id arena = 0;
  std::uint64_t bytes = 0;
  memory_kind kind = memory_kind::device;
  /// No smaller one would do for the request, which has this tag.
  bool least = false;
  std::uint64_t tag = 0;
};

/// Comes with the arena's descriptor.
struct map_arena {
  arena_id arena = 0;
  std::uint64_t bytes = 0;
  memory_kind kind = memory_kind::device;
};

/// The worker answers `arena_dropped`.
struct drop_arena {
  arena_id arena = 0;
};

struct connect {
  comm_id comm{};
  int member = 0;
  int members = 0;
  /// The team has been connected before.
  bool rebuilds = false;
};

/// Set-up data that the world passes from one member to all the others. The tail is the engine's.
struct rendezvous {
  comm_id comm{};
};

/// Gives up a communicator and all that was sent on it. The worker answers `drained` and `closed`.
struct disconnect {
  comm_id comm{};
};

using command = std::variant<step, launch, segment, create_arena, map_arena, drop_arena, connect,
                             rendezvous, disconnect>;

/// All of the ticket is done, and its writes are in memory.
struct finished {
  runtime::ticket ticket{};
};

/// Comes with the arena's descriptor.
struct arena_created {
  arena_id arena = 0;
};

/// The tail says why.
struct arena_refused {
  arena_id arena = 0;
};

struct arena_dropped {
  arena_id arena = 0;
};

struct connected {
  comm_id comm{};
};

/// The tail says why. Nothing more finishes on this communicator.
struct comm_failed {
  comm_id comm{};
};

/// Nothing that was sent on this communicator can touch memory any more.
struct drained {
  comm_id comm{};
};

/// The engine has let go of all that this communicator held.
struct closed {
  comm_id comm{};
};

/// Reports hold only integers, so that any bytes are a valid value.
using report = std::variant<finished, arena_created, arena_refused, arena_dropped, connected,
                            rendezvous, comm_failed, drained, closed>;

inline byte_view bytes_of(std::string_view text) {
  return std::as_bytes(std::span{text});
}

inline std::string_view text_of(byte_view bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// Whether the end of a worker counts against its rank's restart budget.
enum class blame : std::uint8_t { worker, nobody };

/// Why a worker ends.
struct epitaph {
  std::string cause;
  fault_reason reason = fault_reason::died;
  blame whom = blame::worker;
  /// Whether a signal ended it.
  bool signalled = false;
};

} // namespace regroup::runtime
