#pragma once

#include "runtime/worker/cuda/resident_kernel.hpp"
#include "runtime/worker/processor.hpp"

namespace regroup::runtime {

/// Needs a current context.
std::unique_ptr<processor> make_cuda_processor(port& link, modules& code,
                                               std::shared_ptr<resident_kernel> resident);

} // namespace regroup::runtime
