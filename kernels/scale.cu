// output = input * factor, for any element type: the PreMulSum of a single rank.

#include "kernels/arithmetic.hpp"

#include <cstring>

/// If `factor` is null, `factor_bits` holds its value. `input` may be `output`.
extern "C" __global__ void regroup_scale(regroup::dtype type, const void* input, void* output,
                                         std::uint64_t count, const void* factor,
                                         std::uint64_t factor_bits) {
  regroup::with_type(type, [&]<class T>(T by) {
    memcpy(&by, factor != nullptr ? factor : &factor_bits, sizeof by);
    const auto stride = std::uint64_t{gridDim.x} * blockDim.x;
    for (auto i = (std::uint64_t{blockIdx.x} * blockDim.x) + threadIdx.x; i < count; i += stride)
      static_cast<T*>(output)[i] =
          static_cast<T>(regroup::kernels::scaled(static_cast<const T*>(input)[i], by));
  });
}
