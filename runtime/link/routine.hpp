#pragma once

// The kernels of a module or the tasks of a library, as a worker describes them to the service.

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace regroup::runtime {

struct routine {
  struct parameter {
    /// Where a value lies in the argument bytes, as does a kernel's pointer.
    std::uint32_t offset = 0;
    std::uint32_t bytes = 0;
    /// Only a task has these two, which are as in `regroup_parameter`.
    std::uint32_t kind = 0;
    std::uint32_t type = 0;
  };

  /// The name has no white space.
  std::string name;
  /// These two apply to kernels only.
  std::uint32_t most_threads = 0;
  std::uint32_t most_shared_bytes = 0;
  std::vector<parameter> parameters{};
  /// Whether a task has said what its parameters are, and that it may be captured in a graph.
  bool declared = false;
  bool capturable = false;
};

std::string describe(std::span<const routine> routines);

/// `text` is untrusted. It is read up to the first routine that no worker would describe.
std::vector<routine> read_routines(const std::string& text);

} // namespace regroup::runtime
