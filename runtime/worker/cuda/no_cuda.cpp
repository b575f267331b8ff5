#include "runtime/worker/cuda/cuda.hpp"
#include "runtime/worker/cuda/device_nodes.hpp"
#include "runtime/worker/cuda/profiled_range.hpp"

#include <stdexcept>

namespace regroup::runtime {
namespace {

constexpr const char* problem =
    "regroup was built without CUDA: install the CUDA Toolkit and NCCL, and build it again";

} // namespace

machine_info inspect_gpus() {
  return {.gpu_present = gpu_node_present(), .cuda_problem = problem};
}

worker_trouble trouble_with_gpu(const std::exception& /*error*/, const worker_setup& /*setup*/) {
  return worker_trouble::other;
}

const gpu_access& service_gpus() {
  throw std::runtime_error{problem};
}

profiled_range::profiled_range(const char* /*name*/, std::uint64_t /*tag*/) {}
profiled_range::~profiled_range() = default;

std::pair<std::unique_ptr<backend>, std::unique_ptr<processor>> start_cuda(port& /*link*/,
                                                                           modules& /*code*/) {
  throw std::runtime_error{problem};
}

std::string compile_for_gpu(std::string_view /*text*/) {
  throw std::runtime_error{problem};
}

std::unique_ptr<loaded_module> load_on_gpu(byte_view /*image*/, int /*device*/) {
  throw std::runtime_error{problem};
}

std::unique_ptr<engine> start_nccl(port& /*link*/, modules& /*code*/) {
  throw std::runtime_error{problem};
}

std::unique_ptr<actor_device> make_cuda_actor_device(int /*device*/) {
  throw std::runtime_error{problem};
}

std::unique_ptr<bad_kernels> load_bad_kernels() {
  throw std::runtime_error{problem};
}

} // namespace regroup::runtime
