#pragma once

#include "runtime/cuda/api.hpp"
#include "runtime/worker/backend.hpp"

namespace regroup::runtime {

/// Loading can wait for every kernel in the context, so it must be done before any can be stuck.
void load_scale_kernel();

/// Queues the kernel that multiplies the task's input by its factor.
void launch_scale(const task& work, CUstream queue);

} // namespace regroup::runtime
