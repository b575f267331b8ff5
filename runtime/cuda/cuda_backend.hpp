#pragma once

#include "runtime/worker/backend.hpp"

#include <memory>

namespace regroup::runtime {

/// Arenas are `cuMemCreate` allocations exported as descriptors, which stay intact when the process
/// that made them faults or is killed. Needs a current context on `device`.
std::unique_ptr<backend> make_cuda_backend(int device);

} // namespace regroup::runtime
