// A tensor-parallel MLP on a GPU that serves 32 requests at a time, each in a slot of one shared
// buffer. One request has a token so large that a kernel writes out of bounds, and only it fails.
// With the argument "nccl" it uses that engine.

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <regroup/regroup.hpp>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <iostream>
#include <random>

namespace {

using namespace regroup;

constexpr int ranks = 2;
constexpr std::size_t width = 256;
/// Each rank has this many of the hidden units.
constexpr std::size_t hidden = 512;
/// A request's input, its hidden units and its output.
constexpr std::size_t slot_size = width + hidden + width;
constexpr std::size_t slots = 32;

constexpr const char* source = R"(
  // The bug: it trusts the token.
  __global__ void one_hot(float* x, unsigned long long token) { x[token] = 1; }
  __global__ void relu(float* x) { x[threadIdx.x] = fmaxf(x[threadIdx.x], 0); })";

/// A matrix on each rank, and in the service to check with.
struct weights {
  explicit weights(const client& world) {
    std::mt19937 random{std::random_device{}()};
    for (rank_id rank = 0; rank < ranks; ++rank) {
      auto& values = here.emplace_back(width * hidden);
      std::ranges::generate(values,
                            [&] { return std::normal_distribution<float>{0, 0.1F}(random); });
      there.push_back(world.call(allocate{rank, dtype::f32, values.size()}));
      world.call(upload{there.back(), values});
    }
  }

  std::vector<std::vector<float>> here;
  buffer_list there;
};

class server {
public:
  explicit server(const client& world) : world_{world}, up_{world}, down_{world} {
    for (rank_id rank = 0; rank < ranks; ++rank)
      shared_.push_back(world.call(allocate{rank, dtype::f32, slots * slot_size}));
    const auto code = world.call(compile_module{source});
    const auto path = std::filesystem::read_symlink("/proc/self/exe").concat("-tasks.so");
    const auto multiply = world.call(load_library{path})["multiply"];

    const auto slot = buffer_parameters(0, shared_.slice(0, slot_size));
    const auto x = slot.slice(0, width);
    const auto h = slot.slice(width, hidden);
    const auto y = slot.slice(width + hidden, width);
    forward_ = sequence{{
        fill{x[0], 0.0F},
        fill{x[1], 0.0F},
        launch{code["one_hot"], each_rank, 1, 1, {updates(x), value_parameter{0}}},
        task{multiply, each_rank, {reads(up_.there), reads(x), writes(h)}},
        launch{code["relu"], each_rank, 1, hidden, {updates(h)}},
        task{multiply, each_rank, {reads(down_.there), reads(h), writes(y)}},
        all_reduce{y},
    }};
  }

  /// Returns how many got the right answer.
  int serve(const std::vector<std::uint64_t>& tokens) const {
    std::vector<pending<task_done>> replies;
    replies.reserve(slots);
    for (std::size_t i = 0; i < slots; ++i)
      replies.push_back(world_.submit(run_sequence{
          forward_, shared_.slice(i * slot_size, slot_size), {tokens[i]}, {.replayable = true}}));
    int right = 0;
    for (std::size_t i = 0; i < slots; ++i) {
      if (const auto reply = replies[i].get(); !reply) {
        std::cout << "request " << i << " failed: " << name_of(reply.error().code) << '\n';
        std::cerr << to_string(reply.error()) << '\n';
        continue;
      }
      const auto y =
          world_.call(download{shared_[1].slice((i * slot_size) + width + hidden, width)});
      const auto near = [](float a, float b) { return std::abs(a - b) < 1e-3F; };
      right += std::ranges::equal(y.as<float>(), expected(tokens[i]), near) ? 1 : 0;
    }
    return right;
  }

private:
  std::vector<float> expected(std::uint64_t token) const {
    std::vector<float> y(width);
    for (std::size_t rank = 0; rank < ranks; ++rank) {
      for (std::size_t unit = 0; unit < hidden; ++unit) {
        const float h = std::max(up_.here[rank][(token * hidden) + unit], 0.0F);
        for (std::size_t i = 0; i < width; ++i)
          y[i] += down_.here[rank][(unit * width) + i] * h;
      }
    }
    return y;
  }

  const client& world_;
  weights up_;
  weights down_;
  buffer_list shared_;
  sequence forward_;
};

} // namespace

int main(int argc, char** argv) try {
  caf::actor_system_config settings;
  caf::actor_system system{settings};
  const bool nccl = argc > 1 && std::string_view{argv[1]} == "nccl";
  const client world{
      spawn_world(system, {.ranks = ranks,
                           .backend = backend_kind::cuda,
                           .engine = nccl ? engine_kind::nccl : engine_kind::automatic,
                           .share_gpus = true})};
  const server mlp{world};
  for (std::uint64_t round = 0; round < 3; ++round) {
    std::vector<std::uint64_t> tokens(slots);
    std::ranges::generate(tokens, [next = round * slots]() mutable { return next++; });
    if (round == 1)
      tokens[13] = std::uint64_t{1} << 40U;
    const int right = mlp.serve(tokens);
    std::cout << "round " << round << ": " << right << " of " << slots << " right\n";
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
