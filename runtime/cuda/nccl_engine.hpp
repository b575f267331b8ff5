#pragma once

#include "runtime/cuda/api.hpp"
#include "runtime/worker/engine.hpp"

#include <memory>

namespace regroup::runtime {

/// NCCL, with all communicators on one stream. `context` must be current.
std::unique_ptr<engine> make_nccl_engine(CUcontext context);

} // namespace regroup::runtime
