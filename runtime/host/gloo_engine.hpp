#pragma once

#include "runtime/worker/engine.hpp"

#include <memory>

namespace regroup::runtime {

/// Gloo over loopback. Its calls block, so they run on threads of their own, which ring `bell`
/// when there is something to report.
std::unique_ptr<engine> make_gloo_engine(const doorbell& bell, duration connect_limit);

} // namespace regroup::runtime
