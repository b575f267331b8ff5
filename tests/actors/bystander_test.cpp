// A fault costs only the requests that it touches, and a rank that is down can come back by itself.

#include "tests/support/compute_world.hpp"
#include "tests/support/test_nodes.hpp"

#include <csignal>

namespace regroup::test {
namespace {

config brittle_config(engine_kind engine, loss_policy policy) {
  auto settings = test_config(3, engine);
  settings.on_rank_loss = policy;
  settings.max_restarts = 0;
  return settings;
}

void kill_for_good(const test_world& world, rank_id rank) {
  world.signal(rank, SIGKILL);
  REQUIRE(eventually([&] { return world.device(rank).state == device_state::down; }));
}

TEST_CASE("the death of a rank that runs no direct work replays none", "[bystander]") {
  test_world world{2, direct};
  const auto in = world.fill(dtype::u32, 5000);
  const auto hold = world.faults().hold(point::in_flight, 1, 0);
  const auto sum =
      world->submit(all_reduce{in.buffers, op::sum, {}, {.all_or_nothing = false, .tag = 1}});
  world.faults().await(hold);
  world.signal(1, SIGKILL);
  REQUIRE(eventually([&] { return world.device(1).generation == 2; }));
  world.check_working();
  world.faults().release(hold);
  CHECK(sum.get().value().attempts == 1);
  world.check_reduced(op::sum, in.data, in.buffers);
}

TEST_CASE("a send_recv or a copy between survivors outlives a third rank", "[bystander]") {
  const auto policy = GENERATE(loss_policy::fail, loss_policy::shrink);
  test_world world{brittle_config(EACH_ENGINE, policy)};
  const auto in = world.fill(dtype::u32, 5000);
  const auto out = world.fill(dtype::u32, 5000).buffers;
  const auto hold = world.faults().hold(point::before_launch, 1, world.involved(2));
  const auto open = world->submit(send_recv{in.buffers[2], out[0], {.tag = 1}});
  const auto behind = world->submit(copy{out[0], out[2]});
  world.faults().await(hold);
  kill_for_good(world, 1);
  world.faults().release(hold);
  CHECK(open.get().value().ranks == rank_set{0, 2});
  behind.get().value();
  CHECK(same_bits(world.read(out[2]), in.data[2]));

  world->call(send_recv{in.buffers[0], out[2]});
  CHECK(same_bits(world.read(out[2]), in.data[0]));
  CHECK(world.refusal(send_recv{in.buffers[0], out[1]}).code == errc::rank_down);
}

TEST_CASE("a barrier that may shrink passes without a rank that is down", "[bystander]") {
  test_world world{brittle_config(direct, loss_policy::shrink)};
  world->call(create_barrier{"strict", {0, 1, 2}});
  world->call(create_barrier{"elastic", {0, 1, 2}, {}, true});
  const auto arrive = [&](rank_id rank) { return world->submit(wait_at_barrier{"elastic", rank}); };
  const bool has_arrived = GENERATE(false, true);

  // The round is complete but for rank 1, or else waits for a request on all ranks.
  const auto in = world.fill(dtype::u32, 100);
  const auto hold = world.faults().hold(point::before_launch, 1, 0);
  const auto sum =
      world->submit(all_reduce{in.buffers, op::sum, {}, {.tag = 1, .may_shrink = true}});
  const std::array waits{arrive(0), arrive(2)};
  const auto lost = has_arrived ? std::optional{arrive(1)} : std::nullopt;
  world.faults().await(hold);
  kill_for_good(world, 1);
  for (const auto& each : waits)
    CHECK(each.get().value().ranks == rank_set{0, 2});
  CHECK(sum.ready());
  if (lost)
    CHECK(world.failure_in(*lost).code == errc::rank_down);
  CHECK(world.failure_in(arrive(1)).code == errc::rank_down);
  CHECK(world.refusal(wait_at_barrier{"strict", 0}).code == errc::rank_down);

  // A rank that is back may arrive in a round that has begun without it.
  const auto first = arrive(0);
  world.ask_device(1, revive{}).get().value();
  REQUIRE(eventually([&] { return world.device(1).state == device_state::up; }));
  const std::array others{arrive(1), arrive(2)};
  CHECK(first.get().value().ranks == rank_set{0, 1, 2});
}

TEST_CASE("a sequence that may shrink goes on without a rank, and takes effect once",
          "[bystander]") {
  compute_world world{brittle_config(EACH_ENGINE, loss_policy::shrink)};
  const buffer_list all{world.make(0), world.make(1), world.make(2)};
  const buffer_list left{all[0], all[2]};
  const auto step = [&](const buffer_list& buffers, const options& how) {
    std::vector<sequence::step> steps;
    for (const auto& each : buffers)
      steps.emplace_back(world.own.mix_task(each, each, 5U));
    steps.emplace_back(all_reduce{buffers});
    steps.emplace_back(world.named("describe", each_rank));
    return all_of(std::move(steps), how);
  };
  auto due = world.words_of(all[0]);
  auto other = world.words_of(all[2]);
  const auto check_step = [&](const task_done& reply) {
    std::ranges::transform(mixed(due, 5), mixed(other, 5), due.begin(), std::plus{});
    other = due;
    CHECK(reply.ranks == rank_set{0, 2});
    CHECK(mentions(reply.returned.at(1), "rank 2, member 1 of 2"));
    for (const auto& each : left)
      CHECK(world.words_of(each) == due);
  };

  const options elastic{.tag = 1, .may_shrink = true, .replayable = true};
  world.faults().inject({fault_kind::kill, 1, point::before_commit, 1});
  check_step(world->call(step(all, elastic)));
  check_step(world->call(step(all, elastic)));
  check_step(world->call(step(left, {})));
  CHECK(world.refusal(step(all, {})).code == errc::rank_down);
  world.ask_device(1, revive{}).get().value();
  CHECK(world.refusal(download{all[1]}).code == errc::data_lost);
}

TEST_CASE("a request that was answered committed takes effect, however many workers die",
          "[bystander]") {
  auto settings = test_config(1, direct);
  settings.max_replays = 1;
  test_world world{settings};
  const auto to = world.fill(dtype::u32, 5000).buffers[0];
  const auto data = random_data(dtype::u32, 5000, world.random());
  const auto hold = world.faults().hold(point::in_transfer, 1, 0);
  CHECK(world.refusal(upload{to, data, {.timeout = 500ms, .tag = 1}}).effect == effect::committed);
  world.faults().await(hold);
  for (int i = 0; i < 3; ++i)
    world.faults().inject({fault_kind::kill, 0, point::in_transfer, 1});
  world.signal(0, SIGKILL);
  CHECK(same_bits(world.read(to), data));
  CHECK(world.device(0).generation == 5);
}

TEST_CASE("a rank comes back by itself, each time after a longer pause", "[bystander]") {
  const auto nodes = GENERATE(false, true) ? std::make_unique<test_nodes>(1) : nullptr;
  auto settings = nodes ? nodes->settings(1) : test_config(1);
  settings.engine = direct;
  settings.max_restarts = 0;
  settings.revive_after = 100ms;
  test_world world{settings};
  const auto in = world.fill(dtype::u32, 5000);
  for (generation_id next = 2; next <= 4; ++next) {
    world.signal(0, SIGKILL);
    REQUIRE(eventually([&] { return world.device(0).generation == next; }));
  }
  world.check_unchanged(in);
  // A node's events get their times on arrival, so only a local world's are exact.
  const auto down = world.events(event_kind::rank_down);
  const auto up = world.events(event_kind::rank_up);
  REQUIRE(up.size() == 3);
  CHECK((nodes || up[2].time - down.at(2).time > 300ms));
}

} // namespace
} // namespace regroup::test
