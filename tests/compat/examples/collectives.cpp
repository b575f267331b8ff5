// A tour of the requests: a team, a weighted sum, a group, joining by name, and a barrier.

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <regroup/regroup.hpp>

#include <iostream>
#include <vector>

namespace {

using namespace regroup;

any_buffer make(const client& world, rank_id rank, std::vector<float> values) {
  auto buffer = world.call(allocate{rank, dtype::f32, values.size()});
  world.call(upload{buffer, std::move(values)});
  return buffer;
}

void show(const client& world, const char* label, const any_buffer& buffer) {
  std::cout << label << ':';
  for (const float value : world.call(download{buffer}).to_vector<float>())
    std::cout << ' ' << value;
  std::cout << '\n';
}

void tour(const client& world) {
  // Ranks 1 and 2 get a communicator of their own, and take a weighted sum on it.
  world.call(create_team{"pair", {1, 2}});
  const options on_pair{.team = "pair"};
  const buffer_list pair{make(world, 1, {1, 2}), make(world, 2, {3, 6})};
  world.call(all_reduce{pair, premul_sum{{0.25F, 0.75F}}, {}, on_pair});
  show(world, "weighted", pair[0]);

  // Two sends to rank 0, with one reply and one verdict.
  const auto collected = make(world, 0, {0, 0});
  world.call(group{{send_recv{pair[0].slice(0, 1), collected.slice(0, 1)},
                    send_recv{pair[1].slice(1, 1), collected.slice(1, 1)}}});
  show(world, "gathered", collected);

  // Each rank sends only its own buffer, as its own client actor would, and then waits at a
  // barrier.
  world.call(create_barrier{"step", {1, 2}});
  std::vector<pending<done>> replies;
  for (const auto& own : pair) {
    replies.push_back(world.submit(join{"gradients", own.rank(), all_reduce{{own}}, on_pair}));
    replies.push_back(world.submit(wait_at_barrier{"step", own.rank()}));
  }
  for (const auto& reply : replies)
    reply.get().value();
  show(world, "joined", pair[1]);
}

} // namespace

int main() try {
  caf::actor_system_config settings;
  caf::actor_system system{settings};
  tour(client{spawn_world(system, {.ranks = 3, .share_gpus = true})});
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
