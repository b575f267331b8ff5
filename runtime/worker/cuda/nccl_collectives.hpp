#pragma once

#include "runtime/worker/cuda/launcher.hpp"
#include "runtime/worker/cuda/nccl_communicator.hpp"

namespace regroup::runtime {

/// Begins to launch independent items on `queue`, as one NCCL group. `kernels` is for that stream
/// too. The stream must not be touched until `comm` is no longer in progress.
void launch_collectives(nccl_communicator& comm, std::span<const bound_item> items, CUstream queue,
                        launcher& kernels);

} // namespace regroup::runtime
