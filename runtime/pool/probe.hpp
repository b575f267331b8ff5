#pragma once

#include "runtime/pool/worker_host.hpp"

#include <regroup/failure.hpp>
#include <regroup/machine.hpp>

#include <functional>
#include <variant>

namespace regroup::runtime {

using probe_result = std::variant<machine_info, failure>;

/// Takes stock of this machine in a short-lived worker, so that the service need not load CUDA.
/// `done` runs once, on the worker host's thread unless the host has stopped.
void probe(worker_host& host, const config& settings, std::function<void(probe_result)> done);

/// Takes stock of this machine with a worker host of its own, and blocks until that is done.
probe_result probe(const config& settings);

} // namespace regroup::runtime
