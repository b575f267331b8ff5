#pragma once

#include "tools/bench/driver.hpp"

namespace regroup::bench {

struct workload_spec {
  dtype type = dtype::f32;
  /// One buffer has this size.
  std::size_t bytes = 4096;
  /// Independent all-reduces, each with allocations of its own.
  std::size_t sets = 1;
  bool in_place = false;
  op reduction = op::sum;
};

/// All-reduces on random data. In place they must average, so that any number of runs has the same
/// result.
class workload {
public:
  workload(const basic_client& world, const workload_spec& spec);

  /// One for each set.
  std::vector<request> requests(const options& how = {}) const;
  request as_group() const { return group{{operations_.begin(), operations_.end()}}; }

  /// Throws unless every element of every output is right.
  void verify() const;

private:
  const basic_client& world_;
  std::vector<all_reduce> operations_;
  /// Each set has data for each rank. A large buffer repeats that, and so is quick to fill and
  /// check.
  std::vector<std::vector<host_data>> periods_;
};

} // namespace regroup::bench
