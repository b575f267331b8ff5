#pragma once

// All that the rest of a worker sees of CUDA. A build without it links no_cuda.cpp instead.

#include "runtime/worker/engine.hpp"
#include "runtime/worker/port.hpp"
#include "runtime/worker/processor.hpp"

#include <regroup/machine.hpp>

namespace regroup::runtime {

machine_info inspect_gpus();

/// Makes the device's primary context current on this thread, which all that follows needs.
std::unique_ptr<backend> start_cuda(port& link);
std::unique_ptr<processor> start_cuda_processor(port& link, modules& code);
std::unique_ptr<engine> start_nccl(port& link, modules& code);

/// `text` is as in a module's file. These throw `step_error` with the compiler's log.
std::string compile_for_gpu(std::string_view text);
std::unique_ptr<loaded_module> load_on_gpu(byte_view image, int device);

/// Loading can wait for all other kernels, so it is done before any can be stuck.
void load_bad_kernels();
/// These leave the context dead, and throw its error.
void run_wild_kernel();
void run_trapping_kernel();
/// It ends by itself.
void launch_spinning_kernel(void* stream, duration length);

} // namespace regroup::runtime
