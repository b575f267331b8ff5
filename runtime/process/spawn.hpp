#pragma once

#include "runtime/base/os.hpp"

#include <string>
#include <vector>

namespace regroup::runtime {

/// Starts a worker by exec, so that it shares no CUDA state with the service, and returns its id.
///
/// It gets a session of its own, out of reach of the terminal's Ctrl-C, and default signal
/// handling. It inherits only `socket`, and prints to `output`, or else to standard error.
int spawn(const std::string& executable, const std::string& argument,
          const std::vector<std::string>& extra_environment, const unique_fd& socket,
          const unique_fd& output = {});

} // namespace regroup::runtime
