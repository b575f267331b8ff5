// A client actor averages two ranks' gradients. The README shows the part between the marks.

#include <caf/all.hpp>
#include <regroup/regroup.hpp>

#include <cstdlib>
#include <iostream>
#include <vector>

namespace {

int exit_status = EXIT_FAILURE;

// --8<-- start
void trainer(caf::event_based_actor* self, const regroup::world_actor& world,
             const regroup::buffer_list& grads) {
  // No need to wait between requests: in a chain, each runs only if those before it succeeded.
  const regroup::options step{.chain = regroup::chain::create()};
  auto send = [&](auto request) { return self->request(world, caf::infinite, std::move(request)); };
  auto ignore = [](regroup::done) {};
  auto report = [](const caf::error& e) { std::cerr << to_string(regroup::failure_of(e)) << '\n'; };

  send(regroup::upload{grads[0], std::vector{1.0F, 2.0F}, step}).then(ignore, report);
  send(regroup::upload{grads[1], std::vector{3.0F, 6.0F}, step}).then(ignore, report);
  send(regroup::all_reduce{grads, regroup::op::avg, {}, step}).then(ignore, report);
  send(regroup::download{grads[0], step})
      .then(
          [](const regroup::host_data& mean) {
            std::cout << mean.as<float>()[0] << ' ' << mean.as<float>()[1] << '\n'; // 2 4
            exit_status = mean.to_vector<float>() == std::vector{2.0F, 4.0F} ? 0 : 1;
          },
          report);
}
// --8<-- end

} // namespace

int main() try {
  caf::actor_system_config config;
  caf::actor_system system{config};
  {
    const auto world = regroup::spawn_world(system, {.ranks = 2, .share_gpus = true});
    const regroup::client client{world};
    const regroup::buffer_list grads{client.call(regroup::allocate{0, regroup::dtype::f32, 2}),
                                     client.call(regroup::allocate{1, regroup::dtype::f32, 2})};
    system.spawn(trainer, world, grads);
  }
  system.await_all_actors_done();
  return exit_status;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return EXIT_FAILURE;
}
