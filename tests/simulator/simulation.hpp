#pragma once

// One seed's run: requests and faults at random, then no more faults and a demand for progress.

#include "tests/simulator/worker.hpp"

namespace regroup::sim {

struct summary {
  /// Equal for equal runs.
  std::uint64_t trace = 0;
  sim::marks marks{};
};

/// Throws `violation`, which names the seed, if the contract is broken.
summary simulate(std::uint64_t seed);

/// Commands and reports for each of a run of checked all-reduces, among which a worker is killed.
double messages_per_request(int ranks, engine_kind engine);

} // namespace regroup::sim
