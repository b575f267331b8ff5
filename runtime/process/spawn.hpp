#pragma once

#include "runtime/base/os.hpp"

#include <regroup/config.hpp>

#include <string>
#include <vector>

namespace regroup::runtime {

/// The worker executable that `settings` names or implies.
std::string find_worker(const config& settings);

/// Starts a worker by exec, so that it shares no CUDA state with the service, and returns its id.
///
/// It gets a session of its own, out of reach of the terminal's Ctrl-C, and default signal
/// handling. It inherits only `socket` and standard error, which is its standard output too.
int spawn(const std::string& executable, const std::string& argument,
          const std::vector<std::string>& extra_environment, const unique_fd& socket);

} // namespace regroup::runtime
