#pragma once

// All that the rest of a worker sees of CUDA. A build without it links no_cuda.cpp instead.

#include "runtime/worker/actors/actor_device.hpp"
#include "runtime/worker/engine.hpp"
#include "runtime/worker/in_service.hpp"
#include "runtime/worker/port.hpp"
#include "runtime/worker/processor.hpp"

#include <regroup/machine.hpp>

namespace regroup::runtime {

machine_info inspect_gpus();

/// What an error that ends a worker says of its GPU.
worker_trouble trouble_with_gpu(const std::exception& error, const worker_setup& setup);

const gpu_access& service_gpus();

/// Finds the GPU, and makes its primary context current on this thread, which all that follows
/// needs.
std::pair<std::unique_ptr<backend>, std::unique_ptr<processor>> start_cuda(port& link,
                                                                           modules& code);
std::unique_ptr<engine> start_nccl(port& link, modules& code);
std::unique_ptr<actor_device> make_cuda_actor_device(int device);

/// `text` is as in a module's file. These throw `instruction_error` with the compiler's log.
std::string compile_for_gpu(std::string_view text);
std::unique_ptr<loaded_module> load_on_gpu(byte_view image, int device);

/// Owns the kernels that injected faults launch.
class bad_kernels {
public:
  virtual ~bad_kernels() = default;

  /// These leave the context dead, and throw its error.
  virtual void write_wildly() = 0;
  virtual void trap() = 0;

  /// It ends by itself.
  virtual void spin(void* stream, duration length) = 0;
};

/// Loading can wait for all other kernels, so it is done before any can be stuck.
std::unique_ptr<bad_kernels> load_bad_kernels();

} // namespace regroup::runtime
