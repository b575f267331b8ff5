#include "tests/support/compute_world.hpp"
#include "tests/support/test_nodes.hpp"

#include <unistd.h>

#include <csignal>

namespace regroup::test {
namespace {

config with_standby(config settings) {
  settings.recovery = recovery_policy::standby;
  return settings;
}

void await_set(const test_world& world) {
  world->call(await_ready{.spares = true});
  REQUIRE(world.status().standby_ready);
}

std::vector<generation_id> generations(const test_world& world) {
  std::vector<generation_id> all;
  for (const auto& device : world.status().devices)
    all.push_back(device.generation);
  return all;
}

/// The world is on this machine, or on two nodes.
struct either_way {
  config settings(int ranks) const {
    return with_standby(nodes ? nodes->settings(ranks) : test_config(ranks));
  }

  std::unique_ptr<test_nodes> nodes =
      GENERATE(false, true) ? std::make_unique<test_nodes>(2) : nullptr;
};

TEST_CASE("a standby set takes over whole, and the next is built", "[standby]") {
  const either_way place;
  auto settings = place.settings(2);
  settings.max_restarts = 1; // Retiring spends nothing.
  test_world world{settings};
  for (const rank_id victim : {0, 1}) {
    const auto in = world.fill(dtype::u32, 5000);
    await_set(world);
    CHECK(mentions(to_prometheus(world->call(metrics{})), "standby_ready{world=\"default\"} 1"));
    const auto before = world.status();
    CHECK(before.placement.standby);
    world.arm(victim, point::in_flight, fault_kind::kill);
    const auto reply = world->call(all_reduce{in.buffers});
    CHECK(reply.attempts == 2);
    CHECK(reply.epoch > before.epoch);
    world.check_reduced(op::sum, in.data, in.buffers);
    CHECK(generations(world) == std::vector<generation_id>(2, before.devices[0].generation + 1));
    for (const auto& old : before.devices)
      CHECK(eventually([&] { return process_state(old.pid) == 0; }));
  }
  CHECK(world.casualties() == std::vector<std::string>{"rank 0 died", "rank 1 died"});
}

TEST_CASE("retired workers finish what they hold, and nothing of it is replayed", "[standby]") {
  const either_way place;
  compute_world world{place.settings(3)};
  world->call(create_team{"left", {0, 1}});
  world->call(create_team{"right", {1, 2}});
  const auto in = world.fill(dtype::u32, 5000);
  const buffer_list left{in.buffers[0], in.buffers[1]};
  const auto own = world.make(1);
  const auto before = world.words_of(own);
  const auto large = world.make(0, mib);
  const auto data = random_data(dtype::u32, mib, world.random());
  await_set(world);

  // A worker does nothing else while it holds a transfer, so that comes last.
  std::vector holds{world.faults().hold(point::before_launch, 1, 1),
                    world.faults().hold(point::before_launch, 2, 1),
                    world.faults().hold(point::in_transfer, 3, 0)};
  const auto sum = world->submit(all_reduce{left, op::sum, {}, {.team = "left", .tag = 1}});
  auto mix = world.own.mix_task(own, own, 7U);
  mix.options.tag = 2;
  const auto task = world->submit(mix);
  const auto moved = world->submit(upload{large, data, {.tag = 3}});
  for (const auto hold : holds)
    world.faults().await(hold);
  const int retired = world.device(1).pid;
  world.signal(2, SIGKILL);
  REQUIRE(eventually([&] { return generations(world) == std::vector<generation_id>(3, 2); }));

  // The new set works on all teams meanwhile.
  world.check_working();
  const auto more = world.fill(dtype::u32, 100);
  for (const std::size_t first : {0U, 1U})
    world->call(all_reduce{{more.buffers[first], more.buffers[first + 1]},
                           op::max,
                           {},
                           {.team = first == 0 ? "left" : "right"}});
  CHECK(process_state(retired) != 0);

  world.faults().release_all();
  CHECK(sum.get().value().attempts == 1);
  CHECK(task.get().value().attempts == 1);
  CHECK(moved.get().value().attempts == 1);
  world.check_reduced(op::sum, {in.data[0], in.data[1]}, left);
  CHECK(world.words_of(own) == mixed(before, 7));
  CHECK(same_bits(world.read(large), data));
  CHECK(world.status().replays == 0);
  CHECK(eventually([&] { return process_state(retired) == 0; }));
}

TEST_CASE("what a retired worker holds is replayed if it dies", "[standby]") {
  test_world world{with_standby(test_config(3))};
  world->call(create_team{"left", {0, 1}});
  const auto in = world.fill(dtype::u32, 5000);
  const buffer_list left{in.buffers[0], in.buffers[1]};
  await_set(world);
  const auto hold = world.faults().hold(point::before_launch, 1, 1);
  const auto sum = world->submit(all_reduce{left, op::sum, {}, {.team = "left", .tag = 1}});
  world.faults().await(hold);
  const int retired = world.device(1).pid;
  world.signal(2, SIGKILL);
  REQUIRE(eventually([&] { return generations(world) == std::vector<generation_id>(3, 2); }));
  ::kill(retired, SIGKILL);
  CHECK(sum.get().value().attempts == 2);
  world.check_reduced(op::sum, {in.data[0], in.data[1]}, left);
  CHECK(generations(world) == std::vector<generation_id>(3, 2));
  CHECK(eventually([&] { return mentions(world.device(1).last_fault, "SIGKILL"); }));
}

TEST_CASE("a worker that retires while it makes an arena lets go of that", "[standby]") {
  compute_world world{with_standby(test_config(2))};
  await_set(world);
  // The task keeps the worker alive, and the arena is made only when it has retired.
  const auto task = world.faults().hold(point::before_launch, 1, 0);
  const auto open = world->submit(world.named("echo", 0, {}, {.tag = 1}));
  world.faults().await(task);
  const auto growth = world.faults().hold(point::allocation, 2, 0);
  const auto buffer = world->submit(allocate_host{0, dtype::u8, 1, {.tag = 2}});
  world.faults().await(growth);
  const int retired = world.device(0).pid;
  world.signal(1, SIGKILL);
  REQUIRE(eventually([&] { return world.device(0).generation == 2; }));
  world.faults().release(growth);
  buffer.get().value();
  const auto maps = [&] { return read_file("/proc/" + std::to_string(retired) + "/maps"); };
  CHECK(mentions(maps(), "regroup-link"));
  CHECK_FALSE(mentions(maps(), "regroup-arena"));
  world.faults().release(task);
  CHECK(open.get().value().attempts == 1);
}

TEST_CASE("a fault in the standby set disturbs nobody", "[standby]") {
  test_world world{with_standby(test_config(2))};
  await_set(world);
  auto standby = children_of(::getpid());
  for (const auto& device : world.status().devices)
    std::erase(standby, device.pid);
  world.faults().inject({fault_kind::comm_init_failure});
  ::kill(standby.at(0), SIGKILL);
  world.check_working();
  world.faults().await_all();
  await_set(world);
  world.check_working();
  const auto after = world.status();
  CHECK(generations(world) == std::vector<generation_id>(2, 1));
  CHECK(after.rebuilds + after.replays == 0);
  CHECK(world.events(event_kind::fault).empty());
}

TEST_CASE("with no standby set ready, the world rebuilds in place", "[standby]") {
  test_world world{with_standby(test_config(2))};
  const auto in = world.fill(dtype::u32, 5000);
  await_set(world);
  const auto hold = world.faults().hold(point::connect, 0, 0);
  world.signal(1, SIGKILL);
  world.faults().await(hold); // The set that follows the first never connects.
  CHECK_FALSE(world.status().standby_ready);
  world.arm(1, point::in_flight, fault_kind::kill);
  CHECK(world->call(all_reduce{in.buffers}).attempts == 2);
  world.check_reduced(op::sum, in.data, in.buffers);
  CHECK(generations(world) == std::vector<generation_id>{2, 3});
  await_set(world);
}

TEST_CASE("the direct engine keeps no standby set, and a set needs spares", "[standby]") {
  auto settings = with_standby(test_config(2, direct));
  const test_world world{settings};
  world->call(await_ready{.spares = true});
  CHECK_FALSE(world.status().placement.standby);
  CHECK_FALSE(world.status().standby_ready);
  settings.spares = 0;
  CHECK(mentions(validate(settings).value().cause, "standby, which needs spares, but spares is 0"));
}

} // namespace
} // namespace regroup::test
