#pragma once

#include "runtime/pool/process/worker_process.hpp"

#include <memory>

namespace regroup::runtime {

/// The link to a worker process that is ready.
std::unique_ptr<link> link_to(std::shared_ptr<worker_process> process);

} // namespace regroup::runtime
