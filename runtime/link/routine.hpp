#pragma once

// The kernels of a module or the tasks of a library, as a worker describes them to the service.

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace regroup::runtime {

struct routine {
  struct parameter {
    std::uint32_t offset = 0;
    std::uint32_t bytes = 0;
  };

  /// The name has no white space. The fields after it apply to kernels only.
  std::string name;
  std::uint32_t most_threads = 0;
  std::uint32_t most_shared_bytes = 0;
  std::vector<parameter> parameters{};
};

std::string describe(std::span<const routine> routines);

/// `text` is untrusted. It is read up to the first routine that no worker would describe.
std::vector<routine> read_routines(const std::string& text);

} // namespace regroup::runtime
