#include "runtime/link/ring.hpp"

#include "runtime/base/ensure.hpp"
#include "runtime/base/numbers.hpp"

#include <cstring>

namespace regroup::runtime {
namespace {

/// A header stands before each record.
struct header {
  std::uint32_t tag;
  std::uint32_t bytes;
};

/// A record never wraps. This tag fills the space up to the end of the ring instead.
constexpr std::uint32_t filler = 0xffffffff;

constexpr std::uint64_t room_for(std::uint64_t bytes) {
  return sizeof(header) + round_up(bytes, sizeof(header));
}

std::uint64_t offset_of(const ring_view& ring, std::uint64_t position) {
  return position & (ring.storage.size() - 1);
}

void put(const ring_view& ring, std::uint64_t position, header value) {
  std::memcpy(&ring.storage[offset_of(ring, position)], &value, sizeof value);
}

} // namespace

std::byte* ring_writer::reserve(std::size_t bytes) {
  const auto capacity = ring_.storage.size();
  ensure(bytes <= capacity / 4, "a record fits its ring");
  const auto to_end = capacity - offset_of(ring_, written_);
  reserved_at_ = written_ + (room_for(bytes) > to_end ? to_end : 0);
  reserved_bytes_ = static_cast<std::uint32_t>(bytes);
  const auto end = reserved_at_ + room_for(bytes);
  if (end - known_read_ > capacity) {
    const auto read = ring_.positions->read.load(std::memory_order_acquire);
    if (read < known_read_ || read > written_)
      throw link_corrupt{"a ring's read position is impossible"};
    known_read_ = read;
    if (end - known_read_ > capacity)
      return nullptr;
  }
  return ring_.storage.data() + offset_of(ring_, reserved_at_) + sizeof(header);
}

void ring_writer::commit(std::uint32_t tag) {
  if (reserved_at_ != written_)
    put(ring_, written_,
        {filler, static_cast<std::uint32_t>(reserved_at_ - written_ - sizeof(header))});
  put(ring_, reserved_at_, {tag, reserved_bytes_});
  written_ = reserved_at_ + room_for(reserved_bytes_);
}

void ring_writer::publish() {
  published_ = written_;
  ring_.positions->written.store(written_, std::memory_order_release);
}

std::optional<ring_record> ring_reader::peek() {
  const auto capacity = ring_.storage.size();
  if (read_ == known_written_) {
    const auto written = ring_.positions->written.load(std::memory_order_acquire);
    if (written - read_ > capacity || written % sizeof(header) != 0)
      throw link_corrupt{"a ring's write position is impossible"};
    known_written_ = written;
  }
  while (read_ != known_written_) {
    const auto offset = offset_of(ring_, read_);
    header next{};
    std::memcpy(&next, &ring_.storage[offset], sizeof next);
    const auto size = room_for(next.bytes);
    if (size > known_written_ - read_ || size > capacity - offset)
      throw link_corrupt{"a record is longer than its ring allows"};
    if (next.tag != filler) {
      peeked_until_ = read_ + size;
      return ring_record{next.tag, ring_.storage.subspan(offset + sizeof next, next.bytes)};
    }
    read_ += size;
  }
  return std::nullopt;
}

void ring_reader::publish() const {
  ring_.positions->read.store(read_, std::memory_order_release);
}

} // namespace regroup::runtime
