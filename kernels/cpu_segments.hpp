#pragma once

#include "kernels/segment.hpp"

namespace regroup::kernels {

/// Runs `bytes` of a segment from `offset`, both whole elements, with the widest vectors that this
/// processor has.
void run_on_cpu(const segment& work, std::uint64_t offset, std::uint64_t bytes);

} // namespace regroup::kernels
