#pragma once

// What a worker that is a process sets up for itself, and for the processes that its tasks start.

#include "runtime/base/os.hpp"

namespace regroup::runtime {

/// Takes over the socket that was left open for this process.
unique_fd inherited_socket(int fd);

/// Makes this process end with its parent, which is the service or a template, and its process
/// group with this process. Throws if it has another parent.
void tie_to_parent(int parent);

/// Takes all the descriptors that it may, and makes limits show as errors, not as signals.
void prepare_for_limits();

/// A child that a task forks then has none of the GPU driver's descriptors. They would keep the
/// context alive, with its memory and its queued kernels, after this process has been reaped.
void keep_gpu_from_forks();

} // namespace regroup::runtime
