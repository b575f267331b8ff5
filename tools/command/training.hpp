#pragma once

#include "tools/command/running_world.hpp"
#include "tools/command/toy_model.hpp"

#include <optional>
#include <string>
#include <vector>

namespace regroup::cli {

struct timeline_event {
  double milliseconds = 0;
  std::string kind;
  std::string detail;
};

struct training_outcome {
  /// Each rank's replica.
  std::vector<toy_model> models;
  std::vector<timeline_event> timeline;
};

/// Trains `toy_model` data-parallel, with one client actor for each rank. In step `fault_step` the
/// last rank's worker is killed with the all-reduce in flight. Throws if a request fails.
training_outcome train(running_world& world, int steps, std::optional<int> fault_step);

} // namespace regroup::cli
