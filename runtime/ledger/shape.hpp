#pragma once

// The one place that knows which ranges a collective reads and writes on each rank.

#include "runtime/ledger/allocations.hpp"
#include "runtime/ledger/job.hpp"

#include <optional>
#include <span>

namespace regroup::runtime {

/// A collective as a client asked for it, not yet checked.
struct collective_call {
  step_kind kind = step_kind::all_reduce;
  op reduction = op::sum;
  std::span<const buffer_id> inputs{};
  /// Empty for in place.
  std::span<const buffer_id> outputs{};
};

/// Checks `call` and appends it to `to`, whose ranks are set.
std::optional<failure> add_collective(job& to, const collective_call& call,
                                      const allocations& memory);

} // namespace regroup::runtime
