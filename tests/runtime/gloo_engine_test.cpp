#include "runtime/host/gloo_engine.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/system.hpp"

#include <thread>

namespace regroup::runtime {
namespace {

using test::count_entries;
using test::eventually;

/// A member of one communicator, which keeps what it reports.
struct member final : reporter {
  member(int number, int members) { gloo->connect({.member = number, .members = members}); }

  void send(const report& what, byte_view tail) override {
    if (std::holds_alternative<rendezvous>(what))
      published.assign(tail.begin(), tail.end());
    is_closed = is_closed || std::holds_alternative<closed>(what);
  }

  bool awaits(const std::function<bool()>& holds) {
    return eventually([&] {
      gloo->poll(*this);
      return holds();
    });
  }

  doorbell bell;
  std::unique_ptr<engine> gloo = make_gloo_engine(bell, std::chrono::hours{1});
  std::vector<std::byte> published;
  bool is_closed = false;
};

TEST_CASE("Gloo stops waiting for a peer that never calls, and leaves nothing open", "[gloo]") {
  constexpr int members = 4;
  const bool disconnects = GENERATE(true, false);
  const auto descriptors = count_entries("/proc/self/fd");
  // Which side of a pair waits depends on the ports that they get.
  for (int round = 0; round < 4; ++round) {
    member waiting{0, members};
    std::vector<std::unique_ptr<member>> silent;
    for (int number = 1; number < members; ++number) {
      auto& peer = *silent.emplace_back(std::make_unique<member>(number, members));
      REQUIRE(peer.awaits([&] { return !peer.published.empty(); }));
      waiting.gloo->rendezvous({}, peer.published);
    }
    REQUIRE(waiting.awaits([&] { return !waiting.published.empty(); }));
    // Nothing shows that it has begun to wait, and it must stop wherever it is.
    std::this_thread::sleep_for(std::chrono::milliseconds{50});
    if (disconnects) {
      waiting.gloo->disconnect({});
      CHECK(waiting.awaits([&] { return waiting.is_closed; }));
    }
  }
  CHECK(count_entries("/proc/self/fd") <= descriptors);
}

} // namespace
} // namespace regroup::runtime
