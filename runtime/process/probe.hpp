#pragma once

#include "runtime/process/machine.hpp"

#include <regroup/failure.hpp>
#include <regroup/machine.hpp>

#include <functional>
#include <variant>

namespace regroup::runtime {

using probe_result = std::variant<machine_info, failure>;

/// Takes stock of this machine in a short-lived worker, so that the service need not load CUDA.
/// `done` runs once, on the machine's thread unless the machine has stopped.
void probe(machine& host, const config& settings, std::function<void(probe_result)> done);

/// The same, blocking, with a machine of its own.
probe_result probe(const config& settings);

} // namespace regroup::runtime
