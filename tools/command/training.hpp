#pragma once

#include "tools/code/own_code.hpp"
#include "tools/command/running_world.hpp"

#include <regroup/testing/harness.hpp>

#include <string>
#include <vector>

namespace regroup::cli {

struct timeline_event {
  double milliseconds = 0;
  std::string kind;
  std::string detail;
};

using toy_weights = std::vector<float>;

toy_weights initial_weights();

/// The mean squared error on a batch that no rank trains on.
float loss_of(const toy_weights& weights);

struct training_outcome {
  /// Each rank's replica.
  std::vector<toy_weights> models;
  std::vector<timeline_event> timeline;
};

/// Trains the toy model data-parallel in the workers, with one client actor for each rank. If it is
/// `disturbed`, a worker is killed with an all-reduce in flight, and on a GPU a kernel later writes
/// out of bounds. Throws if any other request fails.
/// Threads are disturbed through `faults`, and get no bad kernel, which they could not survive.
training_outcome train(running_world& world, const code::own_code& code, int steps, bool disturbed,
                       testing::harness* faults = nullptr);

} // namespace regroup::cli
