#pragma once

#include "runtime/worker/cuda/api.hpp"
#include "runtime/worker/engine.hpp"
#include "runtime/worker/modules.hpp"

#include <memory>

namespace regroup::runtime {

/// NCCL, with all communicators on one stream. `context` must be current, and `bell` is rung when
/// an abort has returned.
std::unique_ptr<engine> make_nccl_engine(CUcontext context, const doorbell& bell, modules& code,
                                         bool in_service);

/// A process's first communicator takes some 0.4 s longer than the next, so this makes one.
void warm_nccl(CUcontext context, const doorbell& bell);

} // namespace regroup::runtime
