#pragma once

#include "runtime/worker/cuda/resident_kernel.hpp"

#include <memory>

namespace regroup::runtime {

/// Arenas are `cuMemCreate` allocations exported as descriptors, which stay intact when the process
/// that made them faults or is killed. Needs a current context on `device`. It pins `chunks`, the
/// memory that transfers pass through.
std::unique_ptr<backend> make_cuda_backend(int device, std::shared_ptr<resident_kernel> resident,
                                           std::initializer_list<std::span<std::byte>> chunks);

} // namespace regroup::runtime
