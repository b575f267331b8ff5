#pragma once

// Elements and words in a GPU's registers.

#include "kernels/arithmetic.hpp"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

namespace regroup::kernels {

// The GPU's conversions give the same bits as those of `narrow_float`, in one instruction.

template <class T>
__device__ accumulator<T> widen(T x) {
  if constexpr (std::is_same_v<T, f16>)
    return __half2float(__ushort_as_half(x.bits()));
  else if constexpr (std::is_same_v<T, bf16>)
    return __bfloat162float(__ushort_as_bfloat16(x.bits()));
  else if constexpr (std::is_same_v<T, f8e4m3>)
    return __half2float(__nv_cvt_fp8_to_halfraw(x.bits(), __NV_E4M3));
  else if constexpr (std::is_same_v<T, f8e5m2>)
    return __half2float(__nv_cvt_fp8_to_halfraw(x.bits(), __NV_E5M2));
  else
    return x;
}

template <class T>
__device__ T narrow(accumulator<T> x) {
  if constexpr (std::is_same_v<T, f16>)
    return T::from_bits(__half_as_ushort(__float2half_rn(x)));
  else if constexpr (std::is_same_v<T, bf16>)
    return T::from_bits(__bfloat16_as_ushort(__float2bfloat16_rn(x)));
  else if constexpr (std::is_same_v<T, f8e4m3>)
    return T::from_bits(__nv_cvt_float_to_fp8(x, __NV_SATFINITE, __NV_E4M3));
  else if constexpr (std::is_same_v<T, f8e5m2>)
    return T::from_bits(__nv_cvt_float_to_fp8(x, __NV_SATFINITE, __NV_E5M2));
  else
    return canonical(x);
}

/// The type in which `Bytes` move with one instruction.
template <unsigned Bytes>
using word = std::conditional_t<
    Bytes == 16, uint4,
    std::conditional_t<
        Bytes == 8, std::uint64_t,
        std::conditional_t<Bytes == 4, std::uint32_t,
                           std::conditional_t<Bytes == 2, std::uint16_t, std::uint8_t>>>>;

} // namespace regroup::kernels
