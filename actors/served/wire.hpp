#pragma once

// What a client and a server send each other is a stream of frames: the lengths of a head and a
// tail, the head, and the tail. A head is a kind and fields in CAF's binary format, but with
// lengths of a fixed width, which are checked before anything is made. A tail is the elements of an
// upload or a download.
//
// Each side begins with `hello`, which is the same in every release. All else may differ.

#include "actors/remote/caf_io_compat.hpp"
#include "runtime/base/numbers.hpp"

#include <regroup/host_data.hpp>

#include <functional>

namespace regroup::served {

enum class frame_kind : std::uint8_t {
  /// The sender's release, as text.
  hello,
  request,
  reply,
  // Each of these has a number, by which the client lets go of something.
  release_buffer,
  release_code,
  release_sequence,
  release_chain,
  /// A lease's number and its `lease_outcome`.
  end_lease,
  /// The numbers of all leases that a client which is leaving has handed out and not ended.
  last_leases,
  /// The number of an arena that the world no longer has.
  arena_gone,
};

/// The head of a request holds the largest module, and no more items than take this much memory.
inline constexpr std::size_t largest_request = 257 * runtime::mib;
inline constexpr std::size_t largest_reply = (4 * runtime::gib) - 1;

/// Reports a frame that no release of regroup would send, or that would be too large.
class bad_frame : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

struct frame {
  /// In a frame that is to be sent, this begins with the two lengths.
  compat::io_buffer head{};
  host_data tail{};

  std::size_t size() const { return head.size() + tail.bytes().size(); }
};

/// Owns a frame while it is written. Throws `bad_frame` past `limit`.
class frame_writer {
public:
  explicit frame_writer(frame_kind kind, std::size_t limit = largest_request);
  frame_writer(const frame_writer&) = delete;
  frame_writer& operator=(const frame_writer&) = delete;

  void put_byte(std::uint8_t number);
  void put_number(std::uint64_t number);
  void put_text(std::string_view text);
  /// Each of the items that follow takes `item_bytes` in memory.
  void put_count(std::size_t count, std::size_t item_bytes);
  void put_tail(const host_data& data) { made_.tail = data; }

  frame finish();

private:
  frame made_;
  caf::binary_serializer sink_ = compat::serializer_into(made_.head);
  std::size_t limit_;
  std::size_t item_bytes_ = 0;
};

/// Reads a frame that has been received, and that outlives it. Throws `bad_frame`.
class frame_reader {
public:
  explicit frame_reader(const frame& from, std::size_t limit = largest_request);

  frame_kind kind() const { return kind_; }

  std::uint8_t take_byte();
  std::uint64_t take_number();
  std::string_view take_text();
  std::size_t take_count(std::size_t item_bytes);
  const host_data& tail() const { return from_.tail; }

  /// Throws unless all of the head has been read.
  void finish() const;

private:
  const frame& from_;
  caf::binary_deserializer source_;
  std::size_t item_bytes_left_;
  frame_kind kind_;
};

/// Makes a frame that holds only numbers.
frame notice(frame_kind kind, std::initializer_list<std::uint64_t> numbers);

frame hello();
/// Says why the sender of this frame, which is called `other`, cannot be talked to, if it cannot.
std::optional<std::string> check_hello(const frame& first, std::string_view other);

/// Owns the frame that is arriving.
class frame_assembler {
public:
  /// Until this is called, there is room only for a `hello`.
  void allow(std::size_t head_bytes, std::size_t tail_bytes);

  /// Calls `deliver` with each frame that these bytes complete. Throws `bad_frame`.
  void take(std::span<const std::byte> bytes, const std::function<void(const frame&)>& deliver);

  /// How many bytes the next read should have room for.
  std::size_t next_read() const;

private:
  void begin_frame();

  std::size_t longest_head_ = 256;
  std::size_t longest_tail_ = 0;
  /// The head holds the lengths while they arrive.
  frame next_;
  bool has_lengths_ = false;
  std::size_t head_missing_ = 0;
  std::span<std::byte> tail_missing_;
};

} // namespace regroup::served
