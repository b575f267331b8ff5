#pragma once

#include "runtime/worker/engine.hpp"

#include <memory>
#include <string>

namespace regroup::runtime {

/// Gloo at this IP address, or else on loopback. Its calls block, so they run on threads of their
/// own, which ring `bell` when there is something to report.
std::unique_ptr<engine> make_gloo_engine(const doorbell& bell, duration connect_limit,
                                         std::string address = {});

} // namespace regroup::runtime
