#include "tests/support/test_world.hpp"

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/event_based_actor.hpp>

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
  settings.set("scheduler.max-threads", 1);
  caf::actor_system system{settings};
  const client front{spawn_world(system, test_config(1, engine_kind::direct))};
  const auto buffer = front.call(allocate{0, dtype::f32, 8});
  const auto outcome = std::make_shared<std::promise<bool>>();
  system.spawn<flooder>(front.world(), outcome);
  CHECK(outcome->get_future().get());
  CHECK(front.submit(all_reduce{{buffer}}).get());
}

} // namespace
} // namespace regroup::test
