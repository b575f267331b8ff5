#pragma once

// All that the rest of a worker sees of CUDA. A build without it links no_cuda.cpp instead.

#include "runtime/worker/worker.hpp"

#include <regroup/machine.hpp>

namespace regroup::runtime {

machine_info inspect_gpus();

/// Makes the device's primary context current on this thread.
worker_parts make_cuda_parts(port& link);

} // namespace regroup::runtime
