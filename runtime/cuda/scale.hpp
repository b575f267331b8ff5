#pragma once

#include "runtime/cuda/api.hpp"
#include "runtime/worker/backend.hpp"

namespace regroup::runtime {

/// Queues the kernel that multiplies the task's input by its factor.
void launch_scale(const task& work, CUstream queue);

} // namespace regroup::runtime
