// Two threads talk over one link as fast as they can, and sleep whenever the protocol lets them. It
// is built for ThreadSanitizer, which sees no race between processes. A lost wake-up ends it too.

#include "runtime/base/ensure.hpp"
#include "runtime/link/endpoint.hpp"

#include <poll.h>

#include <algorithm>
#include <cstdio>
#include <future>

namespace regroup::runtime {
namespace {

constexpr std::uint64_t messages = 200'000;
constexpr std::uint64_t chunks = 300;

/// The size and the bytes of a tail or a chunk follow from its number.
std::size_t size_of_item(std::uint64_t number, std::size_t most) {
  return 1 + (number * 2654435761U % most);
}

bool is_item(byte_view bytes, std::uint64_t number) {
  return std::ranges::count(bytes, static_cast<std::byte>(number)) == std::ssize(bytes);
}

class side {
public:
  side(link_side& own, link_side& peer, const doorbell& own_bell, const doorbell& peer_bell)
      : end_{own, peer, no_socket_, peer_bell}, bell_{own_bell} {}

  void run() {
    while (sent_ < messages || heard_ < messages || chunks_sent_ < chunks ||
           chunks_heard_ < chunks || end_.backlogged()) {
      if (turn())
        continue;
      end_.request_wakeup();
      if (pollfd watched{bell_.fd().get(), POLLIN, 0}; !turn())
        ensure(::poll(&watched, 1, 60'000) == 1 && bell_.clear(), "a sleeper is woken");
      end_.cancel_wakeup();
    }
  }

private:
  bool turn() {
    for (int i = 0; i < 64 && sent_ < messages && !end_.backlogged(); ++i, ++sent_)
      end_.send(report{finished{{.attempt = sent_}}},
                std::vector(size_of_item(sent_, 300), static_cast<std::byte>(sent_)));
    for (; const auto next = end_.receive<report>(); ++heard_)
      ensure(std::get<finished>(next->message).ticket.attempt == heard_ &&
                 next->tail.size() == size_of_item(heard_, 300) && is_item(next->tail, heard_),
             "messages arrive whole and in order");
    const auto out = size_of_item(chunks_sent_, chunk_bytes);
    if (auto* room = chunks_sent_ < chunks ? end_.reserve_chunk(out) : nullptr) {
      std::fill_n(room, out, static_cast<std::byte>(chunks_sent_++));
      end_.commit_chunk();
    }
    const auto in = size_of_item(chunks_heard_, chunk_bytes);
    if (const auto* chunk = end_.peek_chunk(in)) {
      ensure(is_item({chunk, in}, chunks_heard_++), "chunks arrive whole and in order");
      end_.pop_chunk();
    }
    return end_.flush();
  }

  unique_fd no_socket_;
  endpoint end_;
  const doorbell& bell_;
  std::uint64_t sent_ = 0;
  std::uint64_t heard_ = 0;
  std::uint64_t chunks_sent_ = 0;
  std::uint64_t chunks_heard_ = 0;
};

} // namespace
} // namespace regroup::runtime

int main() try {
  using namespace regroup::runtime;
  const auto memory = std::make_unique<link_memory>();
  const doorbell left;
  const doorbell right;
  auto other = std::async(std::launch::async,
                          [&] { side{memory->worker, memory->service, right, left}.run(); });
  side{memory->service, memory->worker, left, right}.run();
  other.get();
  return std::puts("the link carried everything") < 0 ? 1 : 0;
} catch (const std::exception& error) {
  static_cast<void>(std::fputs(error.what(), stderr));
  return 1;
}
