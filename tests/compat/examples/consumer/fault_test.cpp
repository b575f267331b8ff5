// A service's own actor, and a Catch2 test of it against faults.

#if __has_include(<catch2/catch_test_macros.hpp>)
#include <catch2/catch_test_macros.hpp>
#else
#include <catch2/catch.hpp>
#endif

#include <regroup/regroup.hpp>
#include <regroup/testing/harness.hpp>

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/event_based_actor.hpp>

#include <future>

namespace {

constexpr std::uint64_t step_tag = 7;

/// The actor under test. It sums gradients, and tries again if the world is overloaded.
void trainer(caf::event_based_actor* self, const regroup::world_actor& world,
             const regroup::buffer_list& grads, std::promise<bool>* succeeded) {
  regroup::compat::request(self, world,
                           regroup::all_reduce{grads, regroup::op::sum, {}, {.tag = step_tag}})
      .then([=](regroup::done) { succeeded->set_value(true); },
            [=](const caf::error& e) {
              if (regroup::failure_of(e).code == regroup::errc::overloaded)
                trainer(self, world, grads, succeeded);
              else
                succeeded->set_value(false);
            });
}

TEST_CASE("the trainer gets its sum through a refusal and a kill", "[example]") {
  using namespace regroup;
  using testing::fault_kind;
  testing::harness faults; // fails the test if one of them does not land
  faults.inject({.what = fault_kind::error, .tag = step_tag, .error = errc::overloaded});
  faults.inject({.what = fault_kind::kill, .at = testing::point::in_flight, .tag = step_tag});

  caf::actor_system_config settings;
  caf::actor_system system{settings};
  const client world{spawn_world(system, faults.admit({.ranks = 2, .share_gpus = true}))};
  const buffer_list grads{world.call(allocate{0, dtype::f32, 2}),
                          world.call(allocate{1, dtype::f32, 2})};
  world.call(upload{grads[0], std::vector{1.0F, 2.0F}});
  world.call(upload{grads[1], std::vector{3.0F, 4.0F}});

  std::promise<bool> succeeded;
  system.spawn(trainer, world.world(), grads, &succeeded);
  REQUIRE(succeeded.get_future().get());
  CHECK(world.call(download{grads[1]}).to_vector<float>() == std::vector{4.0F, 6.0F});
}

} // namespace
