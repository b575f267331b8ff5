#pragma once

#include "runtime/link/layout.hpp"
#include "runtime/worker/cuda/resident_kernel.hpp"

#include <memory>

namespace regroup::runtime {

/// Arenas are `cuMemCreate` allocations exported as descriptors, which stay intact when the process
/// that made them faults or is killed. Needs a current context on `device`. It pins the link's
/// gates, and the chunks that transfers pass through.
std::unique_ptr<backend> make_cuda_backend(int device, std::shared_ptr<resident_kernel> resident,
                                           link_memory& shared);

} // namespace regroup::runtime
