// regroup-bench-client LOOP COUNT SOCKET: the client in the measurements of served worlds. Its
// start is timed, so it links only what any client does.

#include "tools/baseline/loop.hpp"

#include <regroup/regroup.hpp>

#include <caf/actor_system.hpp>
#include <fmt/core.h>

#include <iostream>

namespace regroup::bench {
namespace {

/// Times an all-reduce from the buffers "in" to the buffers "out".
void reduce(const client& world, int ranks) {
  all_reduce request;
  for (rank_id rank = 0; rank < ranks; ++rank) {
    request.inputs.push_back(world.call(find{rank, "in"}));
    request.outputs.push_back(world.call(find{rank, "out"}));
  }
  baseline::serve([&] { world.call(request); });
}

/// Finds so many buffers by their numbers, and downloads 4 KiB.
void reattach(const client& world, int buffers) {
  std::vector<pending<any_buffer>> found;
  baseline::serve([&] {
    for (int i = 0; i < buffers; ++i)
      found.push_back(world.submit(find{0, fmt::format("{:03}", i)}));
    for (const auto& each : found)
      each.get().value();
    world.call(download{found.back().get()->slice(0, 1024)});
  });
}

} // namespace
} // namespace regroup::bench

int main(int argc, char** argv) try {
  using namespace regroup;
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() != 3)
    throw std::runtime_error{"this program is started by regroup bench, not by hand"};
  caf::actor_system_config settings;
  tune_scheduler(settings);
  caf::actor_system system{settings};
  const client world{connect(system, words[2])};
  (words[0] == "served" ? bench::reduce : bench::reattach)(world, std::stoi(words[1]));
  return 0;
} catch (const std::exception& error) {
  std::cerr << "regroup-bench-client: " << error.what() << '\n';
  return 1;
}
