#pragma once

// What a placement's workers are given, and what they take from their machine.

#include "runtime/pool/process/worker_process.hpp"

#include <regroup/config.hpp>
#include <regroup/failure.hpp>
#include <regroup/machine.hpp>

namespace regroup::runtime {

/// The worker for `rank`, without callbacks.
worker_spec spec_for(const config& settings, const placement& where, rank_id rank);

/// Says what this machine lacks to run `ranks` of the placement's ranks, if it lacks anything.
std::optional<failure> check_resources(const config& settings, const placement& where,
                                       std::size_t ranks);

} // namespace regroup::runtime
