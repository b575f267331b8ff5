#include "tests/support/test_world.hpp"

#include <csignal>
#include <thread>

namespace regroup::test {
namespace {

TEST_CASE("overlapping teams cannot deadlock, in whatever order clients submit", "[teams]") {
  test_world world{3, EACH_ENGINE};
  const std::map<std::string, std::vector<rank_id>> teams{
      {"", {0, 1, 2}}, {"a", {0, 1}}, {"b", {2, 1}}, {"c", {2, 0}}};
  std::map<std::string, std::vector<trial>> trials;
  for (const auto& [name, ranks] : teams) {
    if (!name.empty())
      world->submit(create_team{name, ranks});
    for (const auto& kind : collective_names())
      trials[name].emplace_back(world.front(),
                                trial_spec{kind, ranks, dtype::u32, 30'001, runs_in_place(kind)},
                                world.random());
  }
  const bool with_fault = GENERATE(false, true);
  if (with_fault)
    world.arm(world.involved(1), point::in_flight, fault_kind::kill);
  std::atomic<int> failures = 0;
  {
    std::vector<std::jthread> clients;
    clients.reserve(trials.size());
    for (const auto& named : trials) {
      clients.emplace_back([&] {
        std::vector<pending<done>> replies;
        replies.reserve(named.second.size());
        for (const auto& one : named.second)
          replies.push_back(world.submit(one.whole(), {.team = named.first}));
        for (const auto& reply : replies)
          failures += reply.get() ? 0 : 1;
      });
    }
  }
  CHECK(failures == 0);
  for (const auto& [name, list] : trials) {
    for (const auto& one : list)
      CHECK(one.problem() == std::string{});
  }
  for (const auto& device : world.status().devices)
    CHECK(device.generation == (with_fault && device.rank == world.involved(1) ? 2U : 1U));
}

TEST_CASE("a fault outside a team does not disturb it, and one inside rebuilds it", "[teams]") {
  auto settings = patient_config(3);
  settings.max_restarts = 0;
  test_world world{settings};
  world->call(create_team{"pair", {1, 0}});
  world->call(await_ready{});
  const options on_pair{.team = "pair"};
  const trial_spec spec{"all_reduce", {1, 0}, dtype::i32, 5000, true};

  const trial during{world.front(), spec, world.random()};
  world.signal(0, SIGSTOP);
  const auto in_flight = world.submit(during.whole(), on_pair);
  world.signal(2, SIGKILL);
  REQUIRE(eventually([&] { return world.device(2).state == device_state::down; }));
  world.signal(0, SIGCONT);
  CHECK(in_flight.get()->attempts == 1);
  CHECK(in_flight.get()->epoch == 1);
  CHECK(during.problem() == std::string{});
  CHECK(world.refusal(await_ready{}).code == errc::rank_down);
  CHECK(world.refusal(create_team{"doomed", {0, 2}}).code == errc::rank_down);

  const trial after{world.front(), spec, world.random()};
  world.ask_device(0, rebuild_context{}).get().value();
  CHECK(world.submit(after.whole(), on_pair).get()->epoch > 1);
  CHECK(after.problem() == std::string{});
}

TEST_CASE("a team's work behind a broken team's is delayed at most, and never replayed",
          "[teams]") {
  test_world world{patient_config(3)};
  world->call(create_team{"pair", {0, 1}});
  const trial stuck{
      world.front(), {"all_reduce", {0, 1, 2}, dtype::i32, 5000, true}, world.random()};
  const trial behind{world.front(), {"all_reduce", {0, 1}, dtype::i32, 5000, true}, world.random()};
  world.check_working();
  world.signal(2, SIGSTOP);
  const auto first = world.submit(stuck.whole());
  const auto second = world.submit(behind.whole(), {.team = "pair"});
  if (!on_gpu())
    CHECK(second.get());
  CHECK(world.status().in_flight >= 1);
  world.signal(2, SIGKILL);
  CHECK(second.get()->attempts == 1);
  CHECK(second.get()->epoch == 1);
  CHECK(first.get()->attempts == 2);
  CHECK(stuck.problem() == std::string{});
  CHECK(behind.problem() == std::string{});
}

TEST_CASE("teams are created, found and destroyed by name", "[teams]") {
  test_world world{patient_config(2)};
  const auto in = world.fill(dtype::i32, 10);
  const options on_team{.team = "t"};
  CHECK(world.refusal(all_reduce{in.buffers, op::sum, {}, on_team}).code == errc::not_found);
  CHECK(mentions(world.refusal(create_team{"t", {0, 0}}).cause, "twice"));
  CHECK(mentions(world.refusal(create_team{"t", {2}}).cause, "not in a world of 2"));
  CHECK(mentions(world.refusal(create_team{"t", {}}).cause, "empty"));
  CHECK(mentions(world.refusal(create_team{std::string(257, 'x'), {0}}).cause, "257 bytes"));
  CHECK(mentions(world.refusal(destroy_team{"a\nb"}).cause, R"("a\x0ab")"));

  world->call(create_team{"t", {0, 1}});
  CHECK(world->call(create_team{"t", {0, 1}}).epoch == 1);
  CHECK(world.refusal(create_team{"t", {1, 0}}).code == errc::already_exists);

  const auto lonely = world->submit(join{"j", 0, all_reduce{{in.buffers[0].slice(0, 0)}}, on_team});
  world.signal(1, SIGSTOP);
  const auto accepted = world->submit(all_reduce{in.buffers, op::sum, {}, on_team});
  world->call(destroy_team{"t"});
  CHECK(test_world::failure_in(lonely).code == errc::destroyed);
  CHECK(world.refusal(destroy_team{"t"}).code == errc::not_found);
  world.signal(1, SIGCONT);
  CHECK(accepted.get());
  world.check_reduced(op::sum, in.data, in.buffers);

  world->call(create_team{"t", {1}});
  CHECK(mentions(world.refusal(send_recv{in.buffers[1], in.buffers[0], on_team}).cause,
                 "to names rank 0"));
  world->call(all_reduce{{in.buffers[1]}, op::sum, {}, on_team});
  CHECK(world.device(1).generation == 1);
}

} // namespace
} // namespace regroup::test
