#include "runtime/link/endpoint.hpp"
#include "tests/support/catch.hpp"

#include <random>
#include <thread>

namespace regroup::runtime {
namespace {

struct small_ring {
  ring_view view() { return {&positions, storage}; }

  ring_positions positions{};
  std::array<std::byte, 1024> storage{};
};

TEST_CASE("records of any size cross a ring whole and in order", "[link]") {
  constexpr std::uint32_t records = 50'000;
  const auto size_of_record = [](std::uint32_t i) { return std::size_t{i} * 7919 % 257; };
  small_ring ring;
  const std::jthread producer{[&] {
    ring_writer writer{ring.view()};
    for (std::uint32_t i = 0; i < records; ++i) {
      std::byte* room = nullptr;
      while ((room = writer.reserve(size_of_record(i))) == nullptr)
        std::this_thread::yield();
      std::fill_n(room, size_of_record(i), static_cast<std::byte>(i));
      writer.commit(i);
      writer.publish();
    }
  }};
  ring_reader reader{ring.view()};
  std::uint32_t right = 0;
  for (std::uint32_t i = 0; i < records;) {
    if (const auto record = reader.peek()) {
      const std::vector expected(size_of_record(i), static_cast<std::byte>(i));
      right += record->tag == i++ && std::ranges::equal(record->bytes, expected) ? 1U : 0U;
      reader.pop();
      reader.publish();
    } else {
      std::this_thread::yield();
    }
  }
  CHECK(right == records);
}

TEST_CASE("garbage in a ring never leads its reader outside", "[link]") {
  std::mt19937 random{std::random_device{}()};
  int refused = 0;
  bool inside = true;
  for (int round = 0; round < 2000; ++round) {
    small_ring ring;
    // Mostly zeroes, so that many headers look plausible.
    for (auto& byte : ring.storage)
      byte = static_cast<std::byte>(random() % 6 == 0 ? random() : 0);
    ring.positions.written = random() % 140 * 8;
    ring_reader reader{ring.view()};
    try {
      for (auto record = reader.peek(); record; record = reader.peek()) {
        inside &= record->bytes.data() + record->bytes.size() <= ring.storage.data() + 1024;
        reader.pop();
      }
    } catch (const link_corrupt&) {
      ++refused;
    }
  }
  CHECK(inside);
  CHECK(refused > 0);
}

TEST_CASE("a writer refuses a read position that it never reached", "[link]") {
  small_ring ring;
  ring_writer writer{ring.view()};
  while (writer.reserve(200) != nullptr)
    writer.commit(0);
  ring.positions.read = 5000;
  CHECK_THROWS_AS(writer.reserve(200), link_corrupt);
}

TEST_CASE("an endpoint keeps what does not fit, and rings only for a sleeper", "[link]") {
  const auto memory = std::make_unique<link_memory>();
  const unique_fd no_socket;
  const doorbell service_bell;
  const doorbell worker_bell;
  endpoint service{memory->service, memory->worker, no_socket, worker_bell};
  endpoint worker{memory->worker, memory->service, no_socket, service_bell};
  constexpr arena_id messages = 40'000;
  for (arena_id i = 0; i < messages; ++i)
    service.send(command{drop_arena{i}});
  CHECK(service.flush());
  CHECK_FALSE(worker_bell.clear());

  arena_id in_order = 0;
  int rounds = 0;
  for (; in_order < messages && rounds < 100; ++rounds) {
    service.request_wakeup();
    while (const auto next = worker.receive<command>())
      in_order += std::get<drop_arena>(next->message).arena == in_order ? 1U : 0U;
    worker.flush();
    CHECK(service_bell.clear() == (in_order < messages));
    worker.request_wakeup();
    service.flush();
    CHECK(worker_bell.clear() == (in_order < messages));
  }
  CHECK(in_order == messages);
  CHECK(rounds > 1);
}

} // namespace
} // namespace regroup::runtime
