#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

#pragma GCC visibility push(default)
namespace regroup {

namespace detail {

/// How a narrow float's bits relate to a `float`'s.
template <unsigned ExponentBits, unsigned MantissaBits>
struct narrow_format {
  static constexpr std::uint32_t f32_infinity = 0x7f800000;
  static constexpr std::uint32_t f32_nan = 0x7fffffff;
  static constexpr unsigned sign_position = ExponentBits + MantissaBits;
  static constexpr unsigned dropped_bits = 23 - MantissaBits;
  static constexpr std::uint32_t magnitude_mask = (1U << sign_position) - 1;
  static constexpr std::uint32_t rebias = (128 - (1U << (ExponentBits - 1))) << 23U;
  /// The smallest normal number, in this format and as a float.
  static constexpr std::uint32_t first_normal = 1U << MantissaBits;
  static constexpr std::uint32_t smallest_normal = rebias + (1U << 23U);
  /// The float whose last place is worth one subnormal step of this format.
  static constexpr std::uint32_t subnormal_base = smallest_normal + (dropped_bits << 23U);
  /// e4m3 spends its top exponent on numbers, and keeps one pattern for NaN.
  static constexpr bool has_infinity = ExponentBits != 4;
  static constexpr std::uint32_t largest_finite =
      magnitude_mask - (has_infinity ? first_normal : 1U);
  static constexpr std::uint32_t overflow = largest_finite + (sign_position == 7 ? 0 : 1);

  static constexpr float widen(std::uint32_t bits) {
    const std::uint32_t magnitude = bits & magnitude_mask;
    std::uint32_t wide = (magnitude << dropped_bits) + rebias;
    if (magnitude > largest_finite) {
      wide = has_infinity && magnitude == largest_finite + 1 ? f32_infinity : f32_nan;
    } else if (rebias != 0 && magnitude < first_normal) {
      wide = std::bit_cast<std::uint32_t>(std::bit_cast<float>(subnormal_base + magnitude) -
                                          std::bit_cast<float>(subnormal_base));
    }
    return std::bit_cast<float>(wide | (bits >> sign_position << 31U));
  }

  static constexpr std::uint32_t narrow(float value) {
    const auto wide = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t magnitude = wide & f32_nan;
    if (magnitude > f32_infinity)
      return magnitude_mask;
    std::uint32_t rounded = 0;
    if (rebias != 0 && magnitude < smallest_normal) {
      const float sum = std::bit_cast<float>(magnitude) + std::bit_cast<float>(subnormal_base);
      rounded = std::bit_cast<std::uint32_t>(sum) - subnormal_base;
    } else {
      const std::uint32_t odd = (magnitude >> dropped_bits) & 1U;
      rounded = (magnitude - rebias + (1U << (dropped_bits - 1)) - 1 + odd) >> dropped_bits;
    }
    return (rounded < overflow ? rounded : overflow) | (wide >> 31U << sign_position);
  }
};

} // namespace detail

/// A floating-point number of 8 or 16 bits. It only stores: arithmetic goes through `float`.
///
/// Conversion rounds to nearest, ties to even. As in NCCL, the 16-bit formats overflow to infinity
/// and the 8-bit formats saturate at their largest finite value.
template <unsigned ExponentBits, unsigned MantissaBits>
class narrow_float {
public:
  using format = detail::narrow_format<ExponentBits, MantissaBits>;
  using storage = std::conditional_t<format::sign_position == 7, std::uint8_t, std::uint16_t>;

  narrow_float() = default;

  explicit constexpr narrow_float(float value)
      : bits_{static_cast<storage>(format::narrow(value))} {}

  static constexpr narrow_float from_bits(storage bits) {
    return std::bit_cast<narrow_float>(bits);
  }

  constexpr storage bits() const { return bits_; }

  explicit constexpr operator float() const { return format::widen(bits_); }

private:
  storage bits_;
};

} // namespace regroup
#pragma GCC visibility pop
