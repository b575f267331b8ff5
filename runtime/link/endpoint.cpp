#include "runtime/link/endpoint.hpp"

namespace regroup::runtime {
namespace {

constexpr std::size_t burst_bytes = 8 * kib;

} // namespace

endpoint::endpoint(link_side& own, link_side& peer, const unique_fd& socket,
                   const doorbell& peer_bell)
    : own_{own}, peer_{peer}, socket_{socket}, peer_bell_{peer_bell},
      messages_out_{own.message_ring()}, chunks_out_{own.chunk_ring()},
      messages_in_{peer.message_ring()}, chunks_in_{peer.chunk_ring()} {}

void endpoint::send_record(std::uint32_t tag, byte_view head, byte_view tail, shared_fd fd) {
  if (kept_.empty() && write_record(tag, head, tail, fd))
    return;
  std::vector<std::byte> bytes(head.begin(), head.end());
  bytes.insert(bytes.end(), tail.begin(), tail.end());
  kept_.push_back({tag, std::move(bytes), std::move(fd)});
}

bool endpoint::write_record(std::uint32_t tag, byte_view head, byte_view tail,
                            const shared_fd& fd) {
  auto* room = messages_out_.reserve(head.size() + tail.size());
  // The descriptor goes first, so that it is there when its record is read.
  if (room == nullptr || (fd && !send_descriptor(socket_, *fd)))
    return false;
  std::ranges::copy(tail, std::ranges::copy(head, room).out);
  messages_out_.commit(tag | (fd ? has_descriptor : 0));
  wrote_ = true;
  // The other end starts on a long burst while the rest is being written.
  if (messages_out_.unpublished() >= burst_bytes) {
    messages_out_.publish();
    wake_peer();
  }
  return true;
}

std::optional<ring_record> endpoint::next_record() {
  const auto record = messages_in_.peek();
  if (!record)
    return std::nullopt;
  if (record->bytes.size() > longest_record)
    throw link_corrupt{"a record is longer than any message"};
  // The record is copied, so that what is checked is what is used.
  received_.assign(record->bytes.begin(), record->bytes.end());
  messages_in_.pop();
  read_ = true;
  return ring_record{record->tag, received_};
}

std::byte* endpoint::reserve_chunk(std::size_t bytes) {
  auto* room = chunks_out_.reserve(bytes);
  chunks_full_ = room == nullptr;
  return room;
}

void endpoint::commit_chunk() {
  chunks_out_.commit(0);
  chunks_out_.publish();
  wrote_ = true;
}

const std::byte* endpoint::peek_chunk(std::size_t bytes) {
  const auto record = chunks_in_.peek();
  if (record && record->bytes.size() != bytes)
    throw link_corrupt{"a chunk has the wrong size"};
  return record ? record->bytes.data() : nullptr;
}

void endpoint::pop_chunk() {
  chunks_in_.pop();
  chunks_in_.publish();
  read_ = true;
}

bool endpoint::flush() {
  while (!kept_.empty() &&
         write_record(kept_.front().tag, kept_.front().bytes, {}, kept_.front().fd))
    kept_.pop_front();
  if (!wrote_ && !read_)
    return false;
  if (wrote_)
    messages_out_.publish();
  if (read_)
    messages_in_.publish();
  wake_peer();
  wrote_ = read_ = false;
  return true;
}

void endpoint::wake_peer() {
  // Pairs with the fence in `request_wakeup`: either the sleeper sees our work, or we see its flag.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (peer_.asleep.load(std::memory_order_acquire) != 0 &&
      (wrote_ || peer_.needs_room.load(std::memory_order_relaxed) != 0) &&
      peer_.asleep.exchange(0) != 0)
    peer_bell_.ring();
}

void endpoint::request_wakeup() {
  own_.needs_room.store(!kept_.empty() || chunks_full_ ? 1 : 0, std::memory_order_relaxed);
  own_.asleep.store(1, std::memory_order_release);
  std::atomic_thread_fence(std::memory_order_seq_cst);
}

void endpoint::cancel_wakeup() {
  own_.asleep.store(0, std::memory_order_relaxed);
}

} // namespace regroup::runtime
