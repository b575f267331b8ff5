#pragma once

#include <cstdint>

namespace regroup::runtime {

/// An NVTX range in the domain "regroup", with the request's tag as its payload. It costs a call
/// and a branch unless a profiler is attached, and a build without CUDA has none.
class profiled_range {
public:
  profiled_range(const char* name, std::uint64_t tag);
  profiled_range(const profiled_range&) = delete;
  profiled_range& operator=(const profiled_range&) = delete;
  ~profiled_range(); // NOLINT(performance-trivially-destructible): it is not, with CUDA
};

} // namespace regroup::runtime
