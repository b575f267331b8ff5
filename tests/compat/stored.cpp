// Runs a world from a config file, under a fault plan, with a task library: stored CONFIG PLAN
// TASKS

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <regroup/config_file.hpp>
#include <regroup/regroup.hpp>
#include <regroup/testing/harness.hpp>
#include <regroup/testing/plan.hpp>

#include <iostream>

namespace {

using namespace regroup;
using namespace std::chrono_literals;

void expect(bool holds, const std::string& what) {
  if (!holds)
    throw std::runtime_error{"wrong: " + what};
}

void check_settings(const config& read) {
  expect(read.name == "frozen" && read.ranks == 2 && read.backend == backend_kind::host &&
             read.engine == engine_kind::gloo && read.share_gpus && read.spares == 2 &&
             read.on_rank_loss == loss_policy::shrink,
         "the layout");
  expect(read.timeout == 2min && read.run_limit == 100s && read.start_limit == 70s &&
             read.fence_grace == 6s && read.stop_grace == 250ms && read.restart_window == 1min &&
             read.arena_idle_limit == 3s && read.node_timeout == 2500ms,
         "the times");
  expect(read.max_restarts == 20 && read.max_replays == 7 && read.flight_records == 512 &&
             read.max_open_requests == 4096 && read.max_staged_bytes == 1U << 30U &&
             read.scratch_limit == 512U << 20U && read.memory_limit == 2'000'000'000 &&
             read.host_buffer_limit == 0,
         "the limits");
}

void run(const config& settings, const char* plan, const char* tasks) {
  testing::harness faults;
  caf::actor_system_config defaults;
  caf::actor_system system{defaults};
  const client world{spawn_world(system, faults.admit(settings))};
  const auto library = world.call(load_library{tasks});
  const buffer_list both{world.call(allocate{0, dtype::u32, 100'000}),
                         world.call(allocate{1, dtype::u32, 100'000})};
  faults.follow(testing::load_plan(plan));
  int refusals = 0;
  for (std::uint32_t round = 1; !faults.waiting().empty(); ++round) {
    expect(round < 1000, "a fault never lands");
    world.call(upload{both[0], std::vector(100'000, round)});
    world.call(upload{both[1], std::vector(100'000, 2 * round)});
    const auto sum = world.submit(all_reduce{both, op::sum, {}, {.tag = 7}}).get();
    expect(sum || sum.error().code == errc::overloaded, "an all-reduce");
    refusals += sum ? 0 : 1;
    expect(world.call(download{both[1]}).to_vector<std::uint32_t>() ==
               std::vector(100'000, (sum ? 3 : 2) * round),
           "a sum");
  }
  expect(faults.landings().size() == 6 && refusals == 1, "the plan");
  expect(world.call(task{library["describe"], 1, {reads(both[1])}}).returned.at(0) ==
             "rank 1, member 0 of 1, 100000 other",
         "what a task is given");
  expect(world.submit(task{library["refuse"]}).get().error().code == errc::task_failed,
         "a task's error");

  const auto record = to_json(world.call(dump_flight{}));
  for (const std::string key :
       {"version", "requests", "serial", "tag", "operation", "team", "stage", "attempts", "epoch",
        "accepted_ms", "ranks", "events", "ms"})
    expect(record.find('"' + key + "\":") != std::string::npos, "the flight record's " + key);
}

} // namespace

int main(int argc, char** argv) try {
  expect(argc == 4, "the arguments");
  const auto settings = load_config(argv[1]).value();
  check_settings(settings);
  run(settings, argv[2], argv[3]);
  std::cout << "all opens\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
