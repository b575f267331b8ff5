#include "tests/support/test_world.hpp"

#include <regroup/regroup.hpp>

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/event_based_actor.hpp>

#include <barrier>
#include <csignal>
#include <future>

namespace regroup::test {
namespace {

/// Floods the world, and says whether it heard the first reply before the world had read it all.
class flooder final : public caf::event_based_actor {
public:
  flooder(caf::actor_config& cfg, world_actor world, std::shared_ptr<std::promise<bool>> outcome)
      : event_based_actor{cfg}, world_{std::move(world)}, outcome_{std::move(outcome)} {}

  caf::behavior make_behavior() override {
    const auto last = regroup::chain::create();
    compat::request(this, world_, cancel{1}).then([this, last](cancel_result) {
      outcome_->set_value(!last.broken_by());
    });
    for (int i = 0; i < 200; ++i)
      compat::post(world_, cancel{1});
    compat::post(world_, all_reduce{{}, op::sum, {}, {.chain = last}});
    return {};
  }

private:
  world_actor world_;
  std::shared_ptr<std::promise<bool>> outcome_;
};

TEST_CASE("a busy world shares even a single scheduler thread", "[scheduler]") {
  caf::actor_system_config settings;
  if (GENERATE(false, true))
    tune_scheduler(settings);
  compat::limit_scheduler(settings, 1);
  caf::actor_system system{settings};
  const client front{spawn_world(system, test_config(1, engine_kind::direct))};
  const auto buffer = front.call(allocate{0, dtype::f32, 8});
  const auto outcome = std::make_shared<std::promise<bool>>();
  system.spawn<flooder>(front.world(), outcome);
  CHECK(outcome->get_future().get());
  CHECK(front.submit(all_reduce{{buffer}}).get());
}

TEST_CASE("nothing that blocks round a world keeps the only scheduler thread", "[scheduler]") {
  caf::actor_system_config settings;
  compat::limit_scheduler(settings, 1);
  caf::actor_system system{settings};
  const auto other_actors_run = [&] {
    const auto ran = std::make_shared<std::atomic<bool>>(false);
    // With no argument, CAF 0.17 fails an assertion of the standard library.
    system.spawn([](const std::shared_ptr<std::atomic<bool>>& flag) { *flag = true; }, ran);
    return eventually([&] { return ran->load(); });
  };
  testing::harness faults;
  auto slow = faults.admit(thread_config(1));
  std::optional<client> front;
  std::promise<void> unblock;
  const auto block = [gate = unblock.get_future().share()] { gate.wait(); };
  slow.log = [block](const log_record&) { block(); };

  const auto starting = faults.hold(point::start_up);
  front.emplace(spawn_world(system, slow));
  faults.await(starting);
  CHECK(other_actors_run());
  faults.release(starting);

  const auto buffer = front->call(allocate{0, dtype::f32, 8});
  const auto running = faults.hold(point::before_launch);
  front->submit(fill{buffer, 1.0F});
  faults.await(running);
  CHECK_FALSE(front->submit(borrow{1, {nullptr, block}}).get());
  CHECK(other_actors_run());

  const auto stopped = front->submit(shutdown{0s});
  CHECK(other_actors_run());
  CHECK_FALSE(stopped.ready());
  unblock.set_value();
  CHECK(stopped.get());
}

TEST_CASE("a revive that overtakes the news of a death still brings the rank back", "[scheduler]") {
  caf::actor_system_config settings;
  compat::limit_scheduler(settings, 1);
  caf::actor_system system{settings};
  auto frail = test_config(1, engine_kind::direct);
  frail.max_restarts = 0;
  const client front{spawn_world(system, frail)};
  const auto buffer = front.call(allocate{0, dtype::f32, 8});
  const auto device = front.call(get_device{0});
  const auto before = front.call(status{}).devices.front();

  const auto gate = std::make_shared<std::barrier<>>(2);
  system.spawn(
      [](const std::shared_ptr<std::barrier<>>& twice) {
        twice->arrive_and_wait();
        twice->arrive_and_wait();
      },
      gate);
  gate->arrive_and_wait();
  ::kill(before.pid, SIGKILL);
  CHECK(eventually([&] { return process_state(before.pid) == 0; }));
  const auto revived = front.submit(device, revive{});
  gate->arrive_and_wait();
  CHECK(revived.get().value().generation == before.generation + 1);
  CHECK(front.submit(fill{buffer, 1.0F}).get());
}

} // namespace
} // namespace regroup::test
