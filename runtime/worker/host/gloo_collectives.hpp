#pragma once

#include "runtime/worker/backend.hpp"

#include <gloo/context.h>

#include <memory>

namespace regroup::runtime {

/// Runs this rank's part of one collective. Blocks, and throws if the context fails.
void run_collective(const std::shared_ptr<gloo::Context>& context, const bound_item& work);

} // namespace regroup::runtime
