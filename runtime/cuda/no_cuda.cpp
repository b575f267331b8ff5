#include "runtime/cuda/cuda.hpp"
#include "runtime/cuda/device_nodes.hpp"

#include <stdexcept>

namespace regroup::runtime {
namespace {

constexpr const char* problem =
    "regroup was built without CUDA: install the CUDA Toolkit and NCCL, and build it again";

} // namespace

machine_info inspect_gpus() {
  return {.gpu_present = gpu_node_present(), .cuda_problem = problem};
}

worker_parts make_cuda_parts(port& /*link*/) {
  throw std::runtime_error{problem};
}

} // namespace regroup::runtime
