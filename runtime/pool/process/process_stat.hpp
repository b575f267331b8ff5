#pragma once

#include "runtime/pool/process/worker_body.hpp"

namespace regroup::runtime {

/// What /proc says of a process.
struct process_stat {
  char state = 0;
  int threads = 0;
  /// A process that holds a GPU context cannot be waited for until about 0.1 s after it has begun
  /// to exit, but its status is here from the start.
  std::optional<exit_status> exit{};
};

/// Returns nothing if the process cannot be looked at.
std::optional<process_stat> stat_of(int pid);

/// Takes a status as `waitpid` gives it.
exit_status from_wait_status(int status);

} // namespace regroup::runtime
