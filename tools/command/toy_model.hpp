#pragma once

#include <regroup/ids.hpp>

#include <cstddef>
#include <span>
#include <vector>

namespace regroup::cli {

/// The demo's model: a network with one hidden layer that learns a smooth function of made-up data.
/// Every replica starts from the same weights, and a batch depends only on its rank and step.
class toy_model {
public:
  static constexpr std::size_t inputs = 8;
  static constexpr std::size_t hidden = 32;
  /// For each hidden unit: its input weights, its bias and its output weight.
  static constexpr std::size_t parameters = hidden * (inputs + 2);

  toy_model();

  /// Of the mean squared error on one batch.
  std::vector<float> gradient(rank_id rank, int step) const;

  /// The mean squared error on a batch that no rank trains on.
  float loss() const;

  void descend(std::span<const float> slope);

  const std::vector<float>& weights() const { return weights_; }

private:
  float run_batch(unsigned seed, std::vector<float>& slope) const;

  std::vector<float> weights_;
};

} // namespace regroup::cli
