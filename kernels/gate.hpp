#pragma once

#include <cstdint>

namespace regroup::kernels {

/// Lies in host memory, and decides whether a kernel may go past a commit point.
///
/// Not every GPU has atomic exchanges across the bus. So the kernel writes `reached` and then reads
/// `state`, while whoever closes the gate writes `state` and then reads `reached`. At least one of
/// them sees the other's write.
struct gate {
  std::uint64_t state;
  /// The kernel has all results in scratch, and goes on unless `state` is this or more.
  std::uint64_t reached;
};

} // namespace regroup::kernels
