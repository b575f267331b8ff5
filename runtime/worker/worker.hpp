#pragma once

#include "runtime/base/os.hpp"

#include <string_view>

namespace regroup::runtime {

/// The body of the worker executable, which serves only a library of this release.
int run_worker(std::string_view release);

class python_host;

/// The same worker, in a Python process that `parent` has forked. This thread runs users' code.
[[noreturn]] void run_python_worker(int socket, int parent, python_host& python);

/// The same worker, on a thread of the service. Returns whether a limit has kept it from its link.
bool run_worker_thread(const unique_fd& socket);

} // namespace regroup::runtime
