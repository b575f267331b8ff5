// Small requests that follow each other closely, which a GPU serves with no launch.

#include "tests/support/compute_world.hpp"
#include "tools/check/stream_trial.hpp"

#include <csignal>

namespace regroup::test {
namespace {

TEST_CASE("small requests in place take effect once, wherever among them a worker dies or stops",
          "[resident]") {
  auto settings = test_config(3, direct);
  settings.max_restarts = 100;
  test_world world{settings};
  for (const int signal : {SIGKILL, SIGKILL, SIGSTOP, SIGKILL, SIGKILL}) {
    world->call(await_ready{.spares = true});
    const auto before = world.device(0);
    CHECK(try_stream(world.front(), world.random(), [&] { ::kill(before.pid, signal); }).empty());
    CHECK(world.device(0).generation == before.generation + 1);
  }
  CHECK((world.status().resident_requests != 0) == on_gpu());
}

TEST_CASE("a small request in place that expires at any moment has the effect that it reports",
          "[resident]") {
  constexpr std::size_t count = 1024;
  compute_world world{2, direct};
  const buffer_list both{world.make(0, count), world.make(1, count)};
  auto due = world.words_of(both.front());
  world->call(copy{both.front(), both.back()});
  const premul_sum tripled{{2U, 1U}};
  std::map<effect, int> expired;
  for (int round = 0; round < 4000; ++round) {
    // The first wakes all threads, so that the second can reach its commit point in time.
    world->submit(all_reduce{both, tripled});
    const std::chrono::nanoseconds timeout{1 + (world.random()() % (1000U << (round % 9)))};
    const auto outcome = world->submit(all_reduce{both, tripled, {}, {.timeout = timeout}}).get();
    if (!outcome)
      ++expired[outcome.error().effect];
    const auto factor = outcome || outcome.error().effect == effect::committed ? 9U : 3U;
    std::ranges::for_each(due, [&](std::uint32_t& each) { each *= factor; });
  }
  INFO(expired[effect::rolled_back] << " rolled back, " << expired[effect::committed]
                                    << " committed");
  CHECK(expired[effect::not_started] != 0);
  CHECK(world.words_of(both.front()) == due);
  CHECK(world.words_of(both.back()) == due);
}

TEST_CASE("a fault of the context beside the resident kernel loses no request", "[resident]") {
  test_world world{2, direct};
  const auto what = GENERATE(fault_kind::illegal_address, fault_kind::comm_error);
  const auto at = GENERATE(point::before_launch, point::before_commit);
  world.faults().inject({.what = what, .rank = 0, .at = at, .skip = 301});
  CHECK(try_stream(world.front(), world.random(), [] {}).empty());
  CHECK(world.landed(0, at));
}

TEST_CASE("the resident kernel stays away beside a lease or others' work, or if it is turned off",
          "[resident][gpu]") {
  if (!has_gpu())
    return;
  auto settings = test_config(2, direct);
  settings.resident_kernel = GENERATE(true, false);
  compute_world world{settings};
  const auto resides = [&, data = world.make(0)] {
    const auto before = world.status().resident_requests;
    for (int i = 0; i < 2000; ++i)
      world->submit(scale{data, 3U});
    world->call(await_buffer{data});
    return world.status().resident_requests != before;
  };
  CHECK(resides() == settings.resident_kernel);

  const auto aside = world.make(1);
  const auto held = world->call(lease{aside});
  CHECK_FALSE(resides());
  held.end();

  world.arm(1, point::before_launch, fault_kind::hold);
  const auto other = world->submit(fill{aside, 1U});
  REQUIRE(eventually([&] { return world.landed(1, point::before_launch); }));
  CHECK_FALSE(resides());
  world.faults().release_all();
  CHECK(other.get());
  CHECK(resides() == settings.resident_kernel);
}

TEST_CASE("small transfers in a row carry their own bytes", "[resident]") {
  compute_world world{1, direct};
  const auto device = world.make(0, 777).slice(1, 775);
  const auto host = world->call(allocate_host{0, dtype::u32, 775});
  const auto other = world.make(0, 775);
  std::vector<std::pair<host_data, pending<host_data>>> rounds;
  for (int i = 0; i < 300; ++i) {
    const auto data = random_data(dtype::u32, 775, world.random());
    world->submit(upload{device, data});
    world->submit(copy{device, host});
    world->submit(copy{host, other});
    rounds.emplace_back(data, world->submit(download{other}));
  }
  CHECK(std::ranges::all_of(
      rounds, [](const auto& each) { return same_bits(each.first, each.second.get().value()); }));
}

} // namespace
} // namespace regroup::test
