#include "tests/support/test_world.hpp"

#include <unistd.h>

#include <csignal>

namespace regroup::test {
namespace {

/// The children of this process that are no rank's worker.
std::vector<int> spares_of(const test_world& world) {
  auto pids = children_of(::getpid());
  for (const auto& device : world.status().devices)
    std::erase(pids, device.pid);
  return pids;
}

std::size_t host_arenas_of(int pid) {
  const auto maps = read_file("/proc/" + std::to_string(pid) + "/maps");
  std::size_t count = 0;
  for (auto at = maps.find("regroup-arena"); at != std::string::npos;
       at = maps.find("regroup-arena", at + 1))
    ++count;
  return count;
}

TEST_CASE("a spare takes over from a dead worker, and is replaced", "[spares]") {
  test_world world{2, EACH_ENGINE};
  const auto in = world.fill(dtype::u32, 5000);
  world.await_spares();
  const auto waiting = spares_of(world);
  world.arm(0, point::in_flight, fault_kind::kill);
  CHECK(world->call(all_reduce{in.buffers}).attempts > 1);
  world.check_reduced(op::sum, in.data, in.buffers);
  CHECK(std::ranges::count(waiting, world.device(0).pid) == 1);
  world.await_spares();
  CHECK(eventually([&] { return spares_of(world).size() == 2; }));
}

TEST_CASE("a rank keeps as many spares as it is configured to", "[spares]") {
  auto settings = test_config(1, engine_kind::direct);
  settings.spares = GENERATE(0, 2);
  test_world world{settings};
  const auto in = world.fill(dtype::u32, 5000);
  world.arm(0, point::in_flight, fault_kind::kill, 3);
  CHECK(world->call(all_reduce{in.buffers}).attempts == 4);
  world.check_unchanged(in);
  world.await_spares(settings.spares);
  CHECK(eventually([&] { return std::ssize(spares_of(world)) == settings.spares; }));
}

TEST_CASE("a spare maps its rank's arenas as they come and go", "[spares]") {
  auto settings = patient_config(1, engine_kind::direct);
  settings.fence_grace = 1s;
  test_world world{settings};
  auto early = world->call(allocate_host{0, dtype::u8, 100});
  world.await_spares();
  const int spare = spares_of(world).at(0);
  CHECK(eventually([&] { return host_arenas_of(spare) == 1; }));
  auto later = world->call(allocate_host{0, dtype::u8, std::size_t{16} << 20U});
  CHECK(eventually([&] { return host_arenas_of(spare) == 2; }));

  // The next arena is made only once the memory of these two is free, which takes a kill.
  early = later = {};
  ::kill(spare, SIGSTOP);
  REQUIRE(eventually([&] { return process_state(spare) == 'T'; }));
  const auto larger = world->call(allocate_host{0, dtype::u8, std::size_t{32} << 20U});
  CHECK(process_state(spare) == 0);
  CHECK(world.device(0).generation == 1);
  CHECK(eventually([&] {
    const auto next = spares_of(world);
    return next.size() == 1 && next[0] != spare && host_arenas_of(next[0]) == 1;
  }));
}

TEST_CASE("a spare that dies or cannot start disturbs nothing and spends no budget", "[spares]") {
  auto settings = test_config(1, engine_kind::direct);
  settings.max_restarts = 0;
  test_world world{settings};
  world.await_spares();
  world.faults().inject({fault_kind::spawn_failure});
  ::kill(spares_of(world).at(0), SIGKILL);
  world.faults().await_all();
  world.await_spares();
  world.check_working();
  CHECK(world.device(0).generation == 1);
  std::vector<fault_reason> reasons;
  for (const auto& each : world->call(dump_flight{}).events) {
    if (each.spare)
      reasons.push_back(each.reason);
  }
  CHECK(reasons == std::vector{fault_reason::died, fault_reason::start_failed});
}

} // namespace
} // namespace regroup::test
