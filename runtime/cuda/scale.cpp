#include "runtime/cuda/scale.hpp"

#include <algorithm>
#include <array>

/// The fatbin of kernels/scale.cu.
extern "C" unsigned long long regroup_scale_image[]; // NOLINT(modernize-avoid-c-arrays)

namespace regroup::runtime {
namespace {

/// A worker has one context, which ends with the process.
CUfunction scale_kernel() {
  static auto* const kernel = [] {
    CUmodule module = nullptr;
    CUfunction function = nullptr;
    REGROUP_CU(cuModuleLoadData, &module, regroup_scale_image);
    REGROUP_CU(cuModuleGetFunction, &function, module, "regroup_scale");
    return function;
  }();
  return kernel;
}

} // namespace

void load_scale_kernel() {
  scale_kernel();
}

void launch_scale(const task& work, CUstream queue) {
  constexpr unsigned threads = 256;
  constexpr std::uint64_t most_blocks = 4096;
  auto copy = work;
  auto& what = copy.step.what;
  std::array<void*, 6> arguments{
      &what.type,  static_cast<void*>(&copy.input),  static_cast<void*>(&copy.output),
      &what.count, static_cast<void*>(&copy.factor), &copy.step.factor_bits};
  const auto blocks = static_cast<unsigned>(std::min(most_blocks, (what.count / threads) + 1));
  REGROUP_CU(cuLaunchKernel, scale_kernel(), blocks, 1, 1, threads, 1, 1, 0, queue,
             arguments.data(), nullptr);
}

} // namespace regroup::runtime
