#include "runtime/pool/restart_budget.hpp"
#include "tests/support/test_world.hpp"

#include <regroup/regroup.hpp>

#include <caf/actor_system.hpp>
#include <caf/scoped_actor.hpp>

#include <csignal>

namespace regroup::test {
namespace {

TEST_CASE("a device keeps its address, and tells listeners of each generation", "[device]") {
  auto settings = test_config(2);
  settings.max_restarts = 0;
  test_world world{settings};
  const auto in = world.fill(dtype::i32, 100);
  const auto device = world->call(get_device{1});
  CHECK(world.refusal(get_device{2}).code == errc::invalid_argument);
  const caf::scoped_actor listener{world.system()};
  const auto first = world.actor_client().submit(device, watch{listener->address()}).get().value();
  CHECK(first.generation == 1);

  const auto second = world.actor_client().submit(device, rebuild_context{}).get().value();
  CHECK(second.generation == 2);
  CHECK(second.pid != first.pid);
  CHECK(eventually([&] { return process_state(first.pid) == 0; }));
  CHECK(world->call(get_device{1}) == device);
  for (const auto& expected : {std::pair{device_state::starting, 1U}, {device_state::up, 2U}}) {
    listener->receive([&](const device_status& news) {
      CHECK(news.state == expected.first);
      CHECK(news.generation == expected.second);
    });
  }

  world.actor_client().submit(device, unwatch{listener->address()}).get().value();
  CHECK(world.actor_client().submit(device, rebuild_context{}).get()->generation == 3);
  CHECK(listener->mailbox().empty());
  world->call(all_reduce{in.buffers});
  world.check_reduced(op::sum, in.data, in.buffers);
}

TEST_CASE("a rank that spends its budget is down until it is revived", "[device]") {
  auto settings = test_config(2);
  settings.max_restarts = 2;
  test_world world{settings};
  const auto in = world.fill(dtype::i32, 100);
  const auto device = world->call(get_device{1});
  world.arm(1, point::before_launch, fault_kind::kill, 3);

  const auto cut_off = world.refusal(all_reduce{in.buffers});
  CHECK(cut_off.effect == effect::rolled_back);
  for (const auto& why :
       {cut_off, world.refusal(all_reduce{in.buffers}), world.refusal(download{in.buffers[1]}),
        world.refusal(allocate{1}),
        test_world::failure_in(world.actor_client().submit(device, rebuild_context{}))}) {
    CHECK(why.code == errc::rank_down);
    CHECK(why.rank == 1);
    CHECK(mentions(why.cause, "SIGKILL"));
  }
  CHECK(world.status().state == world_state::degraded);
  CHECK(world.device(1).restarts == 2);
  CHECK(same_bits(world.read(in.buffers[0]), in.data[0]));

  CHECK(world.actor_client().submit(device, revive{}).get()->generation == 4);
  CHECK(world.actor_client().submit(device, revive{}).get()->generation == 4);
  world->call(all_reduce{in.buffers});
  world.check_reduced(op::sum, in.data, in.buffers);
  CHECK(world.status().state == world_state::ready);
}

TEST_CASE("a result that has committed waits for its rank to be revived", "[device]") {
  auto settings = test_config(2);
  settings.max_restarts = 0;
  test_world world{settings};
  const auto in = world.fill(dtype::i32, 10'000);
  world.arm(1, point::restore, fault_kind::kill);
  const auto why = world.refusal(all_reduce{in.buffers});
  CHECK(why.code == errc::rank_down);
  CHECK(why.effect == effect::committed);
  CHECK(reduction_error(op::sum, in.data, world.read(in.buffers[0])) == std::string{});
  world.ask_device(1, revive{}).get().value();
  world.check_reduced(op::sum, in.data, in.buffers);
}

TEST_CASE("a worker that cannot start takes its rank down with the cause", "[device]") {
  auto settings = test_config(1, engine_kind::gloo);
  settings.backend = backend_kind::host;
  settings.max_restarts = 3;
  settings.worker_path = "/bin/false";
  const test_world world{settings};
  const auto why = world.refusal(allocate{});
  CHECK(why.code == errc::rank_down);
  CHECK(mentions(why.cause, "exited with status 1"));
}

TEST_CASE("a start that hangs ends waits by their deadline, and the worker at start_limit",
          "[device]") {
  auto settings = test_config(1);
  settings.start_limit = on_gpu() ? 15s : 2s;
  settings.spares = 0;
  test_world world{settings};
  const auto in = world.fill(dtype::i32, 100);
  const auto device = world->call(get_device{0});
  world.arm(0, point::start_up, fault_kind::hang);
  CHECK(test_world::failure_in(world.actor_client().submit(device, rebuild_context{100ms})).code ==
        errc::deadline_exceeded);
  world.check_unchanged(in);
  CHECK(mentions(world.device(0).last_fault, "start_limit"));
}

TEST_CASE("a device actor that is killed is replaced, and loses no data", "[device][local]") {
  test_world world{2};
  const auto in = world.fill(dtype::i32, 100);
  caf::anon_send_exit(world->call(get_device{0}), caf::exit_reason::kill);
  REQUIRE(eventually([&] { return world.device(0).generation == 2; }));
  world->call(all_reduce{in.buffers});
  world.check_reduced(op::sum, in.data, in.buffers);
}

TEST_CASE("the restart budget refills with time, and backs off from the second failed start",
          "[device]") {
  runtime::restart_budget budget{4, 60s};
  const time_point start{};
  CHECK(budget.spend(start, false) == 0ms);
  CHECK(budget.spend(start + 1s, true) == 0ms);
  CHECK(budget.spend(start + 2s, true) == 50ms);
  CHECK(budget.spend(start + 3s, true) == 100ms);
  CHECK_FALSE(budget.spend(start + 59s, false));
  CHECK(budget.spend(start + 60s, false) == 0ms);

  budget.refill();
  for (int attempt = 1; attempt <= 5; ++attempt)
    CHECK(budget.spend(start + (attempt * 1h), true).has_value() == (attempt <= 4));
}

} // namespace
} // namespace regroup::test
