#pragma once

#include "runtime/base/os.hpp"
#include "runtime/link/layout.hpp"

#include <cstring>
#include <deque>
#include <memory>
#include <variant>
#include <vector>

namespace regroup::runtime {

using shared_fd = std::shared_ptr<const unique_fd>;

/// A message with what came with it. `tail` lasts until the next message is received.
template <class Message>
struct delivery {
  Message message;
  byte_view tail{};
  unique_fd descriptor{};
};

/// Is responsible for one end of a link: messages and chunks in shared memory, descriptors on a
/// socket, and a doorbell that is rung only when the other end sleeps. Nothing here blocks.
class endpoint {
public:
  endpoint(link_side& own, link_side& peer, const unique_fd& socket, const doorbell& peer_bell);

  /// Sends a message, which the other end need not see before `flush`. What does not fit is kept,
  /// in order.
  template <class... Messages>
  void send(const std::variant<Messages...>& message, byte_view tail = {}, shared_fd fd = {}) {
    const auto head = std::visit([](auto& m) { return std::as_bytes(std::span{&m, 1}); }, message);
    send_record(static_cast<std::uint32_t>(message.index()), head, tail, std::move(fd));
  }

  template <class Variant>
  std::optional<delivery<Variant>> receive() {
    const auto record = next_record();
    if (!record)
      return std::nullopt;
    auto result = decode<Variant>(record->tag & ~has_descriptor, record->bytes);
    if ((record->tag & has_descriptor) != 0)
      result.descriptor = receive_descriptor(socket_);
    return result;
  }

  /// Returns room for one chunk, or null while there is none.
  std::byte* reserve_chunk(std::size_t bytes);
  void commit_chunk();

  /// Returns the oldest chunk, or null. Throws `link_corrupt` unless it has `bytes`.
  const std::byte* peek_chunk(std::size_t bytes);
  void pop_chunk();

  /// Sends what was kept, and wakes the other end if it has something new. Returns whether anything
  /// was sent or received since the last call.
  bool flush();

  bool backlogged() const { return !kept_.empty(); }

  /// Asks to be woken. The caller must look for work once more after this, and may then sleep.
  void request_wakeup();
  void cancel_wakeup();

private:
  static constexpr std::uint32_t has_descriptor = 0x100;

  struct kept_record {
    std::uint32_t tag;
    std::vector<std::byte> bytes;
    shared_fd fd;
  };

  template <class Variant, std::size_t Index = 0>
  static delivery<Variant> decode(std::uint32_t tag, byte_view bytes) {
    if constexpr (Index == std::variant_size_v<Variant>) {
      throw link_corrupt{"a record has an unknown tag"};
    } else {
      if (tag != Index)
        return decode<Variant, Index + 1>(tag, bytes);
      std::variant_alternative_t<Index, Variant> message;
      if (bytes.size() < sizeof message)
        throw link_corrupt{"a record is too short for its tag"};
      std::memcpy(&message, bytes.data(), sizeof message);
      return {message, bytes.subspan(sizeof message)};
    }
  }

  void send_record(std::uint32_t tag, byte_view head, byte_view tail, shared_fd fd);
  bool write_record(std::uint32_t tag, byte_view head, byte_view tail, const shared_fd& fd);
  std::optional<ring_record> next_record();
  void wake_peer();

  link_side& own_;
  link_side& peer_;
  const unique_fd& socket_;
  const doorbell& peer_bell_;
  ring_writer messages_out_;
  ring_writer chunks_out_;
  ring_reader messages_in_;
  ring_reader chunks_in_;
  std::deque<kept_record> kept_;
  std::vector<std::byte> received_;
  bool wrote_ = false;
  bool read_ = false;
  bool chunks_full_ = false;
};

} // namespace regroup::runtime
