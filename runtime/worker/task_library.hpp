#pragma once

#include "runtime/worker/modules.hpp"

namespace regroup::runtime {

/// Opens a shared library that keeps to <regroup/task.h>, and sets it up. Throws `step_error`, also
/// if the file no longer has this stamp: workers must not run different code.
std::unique_ptr<loaded_module> open_task_library(const std::string& path, std::uint64_t stamp,
                                                 const worker_setup& setup);

} // namespace regroup::runtime
