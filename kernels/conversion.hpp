#pragma once

// Casts and fills: the work whose source and destination differ in type or in length.

#include "kernels/arithmetic.hpp"

#include <cstddef>

namespace regroup::kernels {

struct conversion {
  const std::byte* from = nullptr;
  std::byte* to = nullptr;
  std::uint64_t count = 0;
  dtype from_type = dtype::u8;
  dtype to_type = dtype::u8;
  /// Every element gets the one at `from`, or the one in `bits` if that is null.
  bool fills = false;
  std::uint64_t bits = 0;
};

/// Elements that one GPU thread casts.
inline constexpr unsigned cast_packet = 8;

/// Integers wrap. A float goes toward zero into an integer and saturates, and a NaN becomes 0.
template <class To, class From>
  requires std::is_arithmetic_v<To> && std::is_arithmetic_v<From>
constexpr To convert(From x) {
  if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    using limits = std::numeric_limits<To>;
    if (std::isnan(x))
      return 0;
    if (x <= static_cast<From>(limits::min()))
      return limits::min();
    if (x >= static_cast<From>(limits::max()))
      return limits::max();
  }
  return canonical(static_cast<To>(x));
}

void run_on_cpu(const conversion& work);

} // namespace regroup::kernels
