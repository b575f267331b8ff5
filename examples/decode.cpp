// A tensor-parallel decode loop with a growing KV cache. One sequence serves every position, and a
// worker that is killed on the way changes no token. It needs a GPU.

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <regroup/regroup.hpp>

#include <csignal>
#include <cstring>
#include <iostream>

using namespace regroup;

namespace {

constexpr int ranks = 2;
constexpr std::size_t layers = 4;
constexpr std::size_t width = 128;
constexpr std::uint32_t positions = 24;

constexpr const char* source = R"(
  __global__ void embed(float* x, unsigned token) { x[threadIdx.x] = sinf(token + 7.F * threadIdx.x); }

  __global__ void project(const float* x, float* row) { row[threadIdx.x] = tanhf(x[127 - threadIdx.x]); }

  __global__ void attend(const float* cache, unsigned position, float* x) {
    float sum = 0, total = 0;
    for (unsigned at = 0; at <= position; ++at) {
      const float key = cache[at * blockDim.x + threadIdx.x], weight = expf(key * x[threadIdx.x]);
      sum += weight * key;
      total += weight;
    }
    x[threadIdx.x] = 0.5F * x[threadIdx.x] + sum / total;
  }

  __global__ void pick(const float* x, unsigned* token) {
    *token = 0;
    for (unsigned i = 1; i < 128; ++i)
      *token = x[i] > x[*token] ? i : *token;
  })";

buffer_list on_each_rank(const client& world, std::size_t count) {
  buffer_list all;
  for (rank_id rank = 0; rank < ranks; ++rank)
    all.push_back(world.call(allocate{rank, dtype::f32, count}));
  return all;
}

sequence make_step(const client& world) {
  const auto code = world.call(compile_module{source});
  const auto x = on_each_rank(world, width);
  const auto next = world.call(allocate{0, dtype::u32, 1});

  const value_parameter token{0};
  const value_parameter position{1};
  std::vector<sequence::step> steps{launch{code["embed"], each_rank, 1, width, {writes(x), token}}};
  for (std::size_t layer = 0; layer < layers; ++layer) {
    const auto cache = on_each_rank(world, positions * width);
    const auto row = slice(cache, position * width, width);
    const auto so_far = slice(cache, 0, (position + 1) * width);
    steps.emplace_back(launch{code["project"], each_rank, 1, width, {reads(x), writes(row)}});
    steps.emplace_back(
        launch{code["attend"], each_rank, 1, width, {reads(so_far), position, updates(x)}});
    steps.emplace_back(all_reduce{x, op::avg});
  }
  steps.emplace_back(launch{code["pick"], 0, 1, 1, {reads(x[0]), writes(next)}});
  steps.emplace_back(into_reply(next));
  return sequence{steps};
}

std::vector<std::uint32_t> generate(const client& world, const sequence& step, bool with_kill) {
  std::vector<std::uint32_t> tokens{1};
  for (std::uint32_t at = 0; at < positions; ++at) {
    if (with_kill && at == positions / 2)
      ::kill(world.call(status{}).devices[0].pid, SIGKILL);
    const auto reply =
        world.call(run_sequence{step, {}, {tokens.back(), at}, {.replayable = true}});
    std::memcpy(&tokens.emplace_back(), reply.returned[0].data(), sizeof(std::uint32_t));
    if (at + 1 == positions)
      std::cout << reply.graph_steps << " steps ran in graphs\n";
  }
  return tokens;
}

} // namespace

int main() try {
  caf::actor_system_config settings;
  caf::actor_system system{settings};
  const client world{
      spawn_world(system, {.ranks = ranks, .engine = engine_kind::nccl, .share_gpus = true})};
  const auto step = make_step(world);
  const bool same = generate(world, step, false) == generate(world, step, true);
  std::cout << "same tokens: " << (same ? "yes" : "no") << '\n';
  return same ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
