#pragma once

#include "runtime/worker/backend.hpp"

namespace regroup::runtime {

/// Lets the GPU's copy engines reach host memory directly. Where the driver refuses that, copies
/// are slower, and still right.
class pinned_range {
public:
  explicit pinned_range(std::span<std::byte> memory);
  pinned_range(const pinned_range&) = delete;
  pinned_range& operator=(const pinned_range&) = delete;
  ~pinned_range();

private:
  std::byte* base_ = nullptr;
};

/// Memory on a GPU that lasts for as long as any process holds its descriptor.
unique_fd create_gpu_memory(int device, std::uint64_t bytes);

/// Owns a range of a GPU's addresses, and the mapping of some memory into it.
class gpu_arena : public arena {
public:
  /// Puts other memory of the same size at these addresses, for reading and writing.
  virtual void map(const unique_fd& memory) = 0;
};

/// `address` is as in `map_arena`.
std::unique_ptr<gpu_arena> map_gpu_memory(int device, const unique_fd& memory, std::uint64_t bytes,
                                          std::uint64_t address = 0);

/// Returns the same arena, kept as a `pinned_range`.
std::unique_ptr<arena> pin(std::unique_ptr<arena> memory, std::uint64_t bytes);

} // namespace regroup::runtime
