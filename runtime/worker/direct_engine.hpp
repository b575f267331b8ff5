#pragma once

#include "runtime/worker/engine.hpp"

#include <memory>

namespace regroup::runtime {

/// The world turns this engine's collectives into segments, which go straight to `device`. What is
/// left here is the fence: a communicator that takes no time to connect, and cuts them off.
std::unique_ptr<engine> make_direct_engine(backend& device);

} // namespace regroup::runtime
