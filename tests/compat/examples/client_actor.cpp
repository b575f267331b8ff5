// A client actor averages two ranks' gradients, and prints "2 4".

#include <caf/all.hpp>
#include <regroup/regroup.hpp>

#include <iostream>
#include <vector>

namespace {

void trainer(caf::event_based_actor* self, const regroup::world_actor& world,
             const regroup::buffer_list& grads) {
  // CAF's own request with caf::infinite, in whichever way your version of CAF spells that.
  auto ask = [&](auto request) {
    return regroup::compat::request(self, world, std::move(request));
  };
  auto go_on = [](regroup::done) {};
  auto print = [](const regroup::host_data& mean) {
    std::cout << mean.as<float>()[0] << ' ' << mean.as<float>()[1] << '\n';
  };
  auto report = [](const caf::error& e) { std::cerr << to_string(regroup::failure_of(e)) << '\n'; };

  // No need to wait for replies: in a chain, each request runs only if those before it succeeded.
  const regroup::options step{.chain = regroup::chain::create()};
  ask(regroup::upload{grads[0], std::vector{1.0F, 2.0F}, step}).then(go_on, report);
  ask(regroup::upload{grads[1], std::vector{3.0F, 6.0F}, step}).then(go_on, report);
  ask(regroup::all_reduce{grads, regroup::op::avg, {}, step}).then(go_on, report);
  ask(regroup::download{grads[0], step}).then(print, report);
}

} // namespace

int main() try {
  caf::actor_system_config config;
  caf::actor_system system{config};
  const auto world = regroup::spawn_world(system, {.ranks = 2, .share_gpus = true});
  const regroup::client client{world};
  const regroup::buffer_list grads{client.call(regroup::allocate{0, regroup::dtype::f32, 2}),
                                   client.call(regroup::allocate{1, regroup::dtype::f32, 2})};
  system.spawn(trainer, world, grads);
  return 0; // the system waits for the trainer, and then the world ends with its last handle
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
