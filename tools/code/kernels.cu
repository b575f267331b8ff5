// The command's own kernels. It loads them as any user would.

#include "tools/code/formulas.hpp"

using namespace regroup::code;

namespace {

__device__ std::uint64_t thread_number() {
  return (std::uint64_t{blockIdx.x} * blockDim.x) + threadIdx.x;
}

} // namespace

extern "C" __global__ void mix(const std::uint32_t* from, std::uint32_t* to, std::uint64_t count,
                               std::uint32_t key) {
  if (const auto i = thread_number(); i < count)
    to[i] = mixed(from[i], key);
}

/// One block, with a thread for each sample.
extern "C" __global__ void toy_gradient(const float* weights, float* slope, std::uint32_t batch) {
  __shared__ float errors[toy::batch_size];
  errors[threadIdx.x] = toy::error(weights, toy::sample_of(batch, threadIdx.x));
  __syncthreads();
  if (const auto at = threadIdx.x * toy::unit_size; at < toy::parameters)
    toy::unit_gradient(weights + at, errors, batch, slope + at);
}

/// It checks no bound.
extern "C" __global__ void poke(float* to, std::uint64_t index) {
  to[index] = 1;
}

/// A layer of a token's way: it keeps a row in its cache, and passes that on. A graph that is never
/// updated must find the row by a `position` on the device.
extern "C" __global__ void append(const std::uint32_t* from, std::uint32_t* cache,
                                  const std::uint32_t* position, std::uint32_t* to) {
  to[threadIdx.x] = cache[(*position * blockDim.x) + threadIdx.x] = mixed(from[threadIdx.x], 1);
}

extern "C" __global__ void nothing() {}

/// A copy that takes `rounds` dependent multiply-adds, which converge on twice the element.
extern "C" __global__ void churn(const float* from, float* to, std::uint32_t rounds) {
  const float given = from[thread_number()];
  float x = 0;
#pragma unroll 50
  for (std::uint32_t i = 0; i < rounds; ++i)
    x = fmaf(x, 0.5F, given);
  to[thread_number()] = x / 2;
}
