#pragma once

#include "runtime/base/os.hpp"

#include <string>
#include <vector>

namespace regroup::runtime {

struct launch_plan {
  std::string executable;
  std::vector<std::string> arguments;
  /// `NAME=value` entries, of which a later one replaces an earlier one of the same name.
  std::vector<std::string> environment;
  /// If set, this file is run, and `executable` is only its name.
  const unique_fd* program = nullptr;
  /// The worker's working directory, if this is set.
  const unique_fd* folder = nullptr;
};

std::vector<std::string> own_environment();

/// Keeps the last entry of each name.
std::vector<std::string> without_repeats(const std::vector<std::string>& entries);

/// Starts a worker by exec, so that it shares no CUDA state with the service, and returns its id.
///
/// It gets a session of its own, out of reach of the terminal's Ctrl-C, and default signal
/// handling. It inherits only `socket`, and prints to `output`, or else to standard error.
int spawn(const launch_plan& plan, const unique_fd& socket, const unique_fd& output = {});

} // namespace regroup::runtime
