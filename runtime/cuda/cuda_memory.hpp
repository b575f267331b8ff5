#pragma once

#include "runtime/worker/backend.hpp"

namespace regroup::runtime {

/// Memory on a GPU that lasts for as long as any process holds its descriptor.
unique_fd create_gpu_memory(int device, std::uint64_t bytes);
std::unique_ptr<arena> map_gpu_memory(int device, const unique_fd& memory, std::uint64_t bytes);

/// Lets the GPU's copy engines reach host memory directly. Where the driver refuses that, copies
/// are slower, and still right.
std::unique_ptr<arena> pin(std::unique_ptr<arena> memory, std::uint64_t bytes);

} // namespace regroup::runtime
