#include "tools/command/toy_model.hpp"

#include <regroup/config.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <random>

namespace regroup::cli {
namespace {

constexpr int batch_size = 64;
constexpr float learning_rate = 0.1F;
constexpr std::size_t unit_size = toy_model::inputs + 2;

void randomize(std::span<float> values, std::mt19937& random, float reach) {
  std::uniform_real_distribution<float> pick{-reach, reach};
  std::ranges::generate(values, [&] { return pick(random); });
}

} // namespace

toy_model::toy_model() : weights_(parameters) {
  std::mt19937 random{1}; // NOLINT(*-random-generator-seed,cert-msc*): runs must be repeatable
  randomize(weights_, random, 0.3F);
}

std::vector<float> toy_model::gradient(rank_id rank, int step) const {
  std::vector<float> slope(parameters);
  run_batch(static_cast<unsigned>(1 + (step * max_ranks) + rank), slope);
  return slope;
}

float toy_model::loss() const {
  std::vector<float> unused(parameters);
  return run_batch(0, unused);
}

void toy_model::descend(std::span<const float> slope) {
  for (std::size_t i = 0; i < parameters; ++i)
    weights_[i] -= learning_rate * slope[i];
}

float toy_model::run_batch(unsigned seed, std::vector<float>& slope) const {
  std::mt19937 random{seed};
  float loss = 0;
  for (int sample = 0; sample < batch_size; ++sample) {
    std::array<float, inputs + 1> x{};
    randomize(x, random, 1);
    x.back() = 1; // multiplies the bias
    std::array<float, hidden> activation{};
    float error = -(std::sin(x[0] + x[1]) + (0.5F * x[2]) - (0.25F * x[3]));
    for (std::size_t unit = 0; unit < hidden; ++unit) {
      const float* w = &weights_[unit * unit_size];
      activation[unit] = std::tanh(std::inner_product(x.begin(), x.end(), w, 0.0F));
      error += w[x.size()] * activation[unit];
    }
    loss += error * error / batch_size;
    const float pull = 2 * error / batch_size;
    for (std::size_t unit = 0; unit < hidden; ++unit) {
      float* g = &slope[unit * unit_size];
      const float output_weight = weights_[(unit * unit_size) + x.size()];
      for (std::size_t i = 0; i < x.size(); ++i)
        g[i] += pull * output_weight * (1 - (activation[unit] * activation[unit])) * x[i];
      g[x.size()] += pull * activation[unit];
    }
  }
  return loss;
}

} // namespace regroup::cli
