#pragma once

#include "runtime/worker/modules.hpp"

namespace regroup::runtime {

/// Opens a shared library that keeps to <regroup/task.h>, and sets it up. What it opens is `copy`,
/// which the first worker fills from the file at `path`. Throws `instruction_error`.
std::unique_ptr<loaded_module> open_task_library(const library_text& text, const offer_module& what,
                                                 const unique_fd& copy, const worker_setup& setup);

} // namespace regroup::runtime
