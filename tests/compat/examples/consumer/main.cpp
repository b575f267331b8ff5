#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <regroup/regroup.hpp>

#include <csignal>
#include <iostream>

int main() try {
  using namespace regroup;
  caf::actor_system_config settings;
  caf::actor_system system{settings};
  const client world{spawn_world(system, {.ranks = 2, .share_gpus = true})};

  const buffer_list grads{world.call(allocate{0, dtype::f32, 2}),
                          world.call(allocate{1, dtype::f32, 2})};
  world.call(upload{grads[0], std::vector{1.0F, 2.0F}});
  world.call(upload{grads[1], std::vector{3.0F, 6.0F}});

  ::kill(world.call(status{}).devices[0].pid, SIGKILL); // the worker dies, and its memory stays

  world.call(all_reduce{grads, op::avg});
  const auto mean = world.call(download{grads[0]}).to_vector<float>();
  std::cout << mean[0] << ' ' << mean[1] << " from worker "
            << world.call(status{}).devices[0].generation << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
