// Data-parallel linear regression with all its compute in the workers. It trains twice, kills a
// worker in the second run, and ends with the same bits.

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <regroup/regroup.hpp>
#include <regroup/testing/harness.hpp>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <iostream>
#include <random>

namespace {

using namespace regroup;

constexpr int ranks = 2;
constexpr int width = 32;
constexpr int batch = 64;
constexpr std::size_t batches = 8;
constexpr std::uint64_t steps = 200;

/// One block, with a thread for each weight.
constexpr const char* source = R"(
  extern "C" __global__ void gradient(const float* x, const float* y, const float* w, float* g) {
    float sum = 0;
    for (int sample = 0; sample < BATCH; ++sample, x += blockDim.x) {
      float error = -y[sample];
      for (int i = 0; i < blockDim.x; ++i)
        error += w[i] * x[i];
      sum += error * x[threadIdx.x] / BATCH;
    }
    g[threadIdx.x] = sum;
  })";

buffer_list on_each_rank(const client& world, std::size_t count) {
  buffer_list all;
  for (rank_id rank = 0; rank < ranks; ++rank)
    all.push_back(world.call(allocate{rank, dtype::f32, count}));
  return all;
}

/// Samples, and targets for which weight i should be i.
struct data_set {
  explicit data_set(const client& world)
      : x{on_each_rank(world, batches * batch * width)}, y{on_each_rank(world, batches * batch)} {
    std::mt19937 random{std::random_device{}()};
    std::normal_distribution<float> normal;
    for (std::size_t rank = 0; rank < ranks; ++rank) {
      std::vector<float> samples(x[rank].count());
      std::vector<float> targets(y[rank].count());
      for (std::size_t i = 0; i < samples.size(); ++i) {
        samples[i] = normal(random);
        targets[i / width] += static_cast<float>(i % width) * samples[i];
      }
      world.call(upload{x[rank], std::move(samples)});
      world.call(upload{y[rank], std::move(targets)});
    }
  }

  /// Each rank's samples, and then each rank's targets.
  buffer_list batch_number(std::size_t number) const {
    auto all = x.slice(number % batches * batch * width, batch * width);
    for (const auto& targets : y.slice(number % batches * batch, batch))
      all.push_back(targets);
    return all;
  }

  buffer_list x;
  buffer_list y;
};

/// A kernel on a GPU, and else a task.
sequence::step gradient_step(const client& world, std::vector<argument> arguments) {
  if (world.call(status{}).placement.backend == backend_kind::cuda) {
    const auto code = world.call(compile_module{source, {"-DBATCH=" + std::to_string(batch)}});
    return launch{code["gradient"], each_rank, 1, width, std::move(arguments)};
  }
  const auto path = std::filesystem::read_symlink("/proc/self/exe").concat("-tasks.so");
  return task{world.call(load_library{path})["gradient"], each_rank, std::move(arguments)};
}

std::vector<float> train(const client& world, const data_set& data) {
  const auto weights = on_each_rank(world, width);
  const auto gradients = on_each_rank(world, width);

  // The batch and the rate are parameters, which each step gives anew.
  const auto x = buffer_parameters(0, data.x.slice(0, batch * width));
  const auto y = buffer_parameters(ranks, data.y.slice(0, batch));
  std::vector<sequence::step> parts{
      gradient_step(world, {reads(x), reads(y), reads(weights), writes(gradients)}),
      all_reduce{gradients, op::avg}};
  for (std::size_t rank = 0; rank < ranks; ++rank)
    parts.emplace_back(axpy{value_parameter{0}, gradients[rank], weights[rank]});
  const sequence step{std::move(parts)};

  // In a chain, the download runs only if every step has succeeded.
  const auto run = chain::create();
  for (std::uint64_t number = 1; number <= steps; ++number) {
    const float rate = number < steps / 2 ? 0.2F : 0.1F;
    world.submit(run_sequence{step,
                              data.batch_number(number),
                              {-rate},
                              {.chain = run, .tag = number, .replayable = true}});
  }
  return world.call(download{weights.back(), {.chain = run}}).to_vector<float>();
}

bool compare_runs(caf::actor_system& system) {
  testing::harness faults;
  const client world{spawn_world(system, faults.admit({.ranks = ranks, .share_gpus = true}))};
  const data_set data{world};
  const auto calm = train(world, data);
  faults.inject({.rank = 1, .at = testing::point::before_commit, .tag = 5});
  const auto disturbed = train(world, data);

  std::cout << "last weight: " << std::lround(disturbed.back()) << '\n'
            << "replays: " << world.call(status{}).replays << '\n'
            << "same bits: " << (calm == disturbed ? "yes" : "NO") << '\n';
  return calm == disturbed;
}

} // namespace

int main() try {
  caf::actor_system_config settings;
  caf::actor_system system{settings};
  return compare_runs(system) ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
