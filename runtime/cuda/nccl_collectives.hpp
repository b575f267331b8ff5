#pragma once

#include "runtime/cuda/nccl_communicator.hpp"

namespace regroup::runtime {

/// Begins to launch the steps of one ticket on `queue`, as one NCCL group. The stream must not be
/// touched until `comm` is no longer in progress.
void launch_collectives(nccl_communicator& comm, std::span<const task> tasks, CUstream queue);

} // namespace regroup::runtime
