#pragma once

// Takes elements apart into whole numbers, and rounds such numbers to elements in one step.

#include <regroup/dtype.hpp>

#include <algorithm>
#include <bit>
#include <cmath>
#include <concepts>
#include <exception>
#include <limits>
#include <optional>

namespace regroup::cli {

/// A result is beyond the range of its type.
struct does_not_fit : std::exception {
  explicit does_not_fit(std::size_t position) : index{position} {}

  /// Which element it is.
  std::size_t index;
};

template <class T>
T fitting(const std::optional<T>& result, std::size_t index) {
  if (!result)
    throw does_not_fit{index};
  return *result;
}

/// The number ± `magnitude` * 2^`exponent`.
template <class Magnitude>
struct binary_number {
  Magnitude magnitude;
  int exponent;
  bool negative;
};

constexpr int width_of(std::uint64_t number) {
  return 64 - std::countl_zero(number);
}

constexpr int width_of(__uint128_t number) {
  const auto high = static_cast<std::uint64_t>(number >> 64U);
  return high != 0 ? 64 + width_of(high) : width_of(static_cast<std::uint64_t>(number));
}

/// How the bits of a floating-point element are laid out.
template <class T>
struct float_layout {
  using storage =
      std::conditional_t<sizeof(T) <= 2,
                         std::conditional_t<sizeof(T) == 1, std::uint8_t, std::uint16_t>,
                         std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>>;

  static constexpr int fraction_bits = [] {
    if constexpr (std::floating_point<T>)
      return std::numeric_limits<T>::digits - 1;
    else
      return std::countr_zero(T::format::first_normal);
  }();
  static constexpr int sign_position = (8 * sizeof(T)) - 1;
  static constexpr int exponents = 1 << (sign_position - fraction_bits);
  /// The smallest number above 0 is 2 to this power.
  static constexpr int least_exponent = 2 - (exponents / 2) - fraction_bits;
  static constexpr bool has_infinity = !std::same_as<T, f8e4m3>;
  static constexpr std::uint64_t first_normal = std::uint64_t{1} << fraction_bits;
  static constexpr std::uint64_t nan = (std::uint64_t{1} << sign_position) - 1;
  static constexpr std::uint64_t largest = nan - (has_infinity ? first_normal : 1);

  static std::uint64_t magnitude_bits(T value) { return std::bit_cast<storage>(value) & nan; }

  /// Bits beyond the largest number give infinity, or nothing if there is none.
  static std::optional<T> assemble(std::uint64_t magnitude, bool negative) {
    if (magnitude > largest && !has_infinity)
      return std::nullopt;
    const auto sign = static_cast<std::uint64_t>(negative) << sign_position;
    return std::bit_cast<T>(static_cast<storage>(std::min(magnitude, largest + 1) | sign));
  }
};

template <element T>
bool is_finite(T value) {
  if constexpr (std::integral<T>)
    return true;
  else
    return float_layout<T>::magnitude_bits(value) <= float_layout<T>::largest;
}

/// The value must be finite.
template <element T>
binary_number<std::uint64_t> take_apart(T value) {
  if constexpr (std::unsigned_integral<T>) {
    return {value, 0, false};
  } else if constexpr (std::integral<T>) {
    const auto bits = static_cast<std::uint64_t>(std::int64_t{value});
    return {value < 0 ? -bits : bits, 0, value < 0};
  } else {
    using layout = float_layout<T>;
    const auto bits = layout::magnitude_bits(value);
    const auto scale = std::max<std::uint64_t>(bits >> layout::fraction_bits, 1) - 1;
    return {bits - (scale << layout::fraction_bits),
            static_cast<int>(scale) + layout::least_exponent,
            std::bit_cast<typename layout::storage>(value) > layout::nan};
  }
}

template <std::integral T, class Magnitude>
bool can_hold(Magnitude magnitude, bool negative) {
  using limits = std::numeric_limits<T>;
  return magnitude <= take_apart(negative ? limits::min() : limits::max()).magnitude;
}

/// Divides by 2^`places`, which must be above 1, to the nearest whole number with ties to even.
template <class Magnitude>
Magnitude shift_to_nearest(Magnitude number, int places) {
  if (constexpr int all_bits = 8 * sizeof number; places > all_bits)
    return 0;
  const Magnitude halves = number >> (places - 1);
  const auto beyond_half = static_cast<Magnitude>(halves << (places - 1) != number);
  return (halves >> 1U) + (halves & (beyond_half | (halves >> 1U)) & 1U);
}

/// The nearest element, with ties to even, or nothing if `T` cannot hold it. The magnitude must
/// reach two bits below the last place of the result. Its lowest bit may stand for all below it.
template <element T, class Magnitude>
std::optional<T> round_to(const binary_number<Magnitude>& number, bool integers_toward_zero) {
  if (number.magnitude == 0)
    return T{};
  if constexpr (std::integral<T>) {
    if (number.exponent >= 0)
      return std::nullopt; // with that many bits to spare, it is beyond every integer
    const int places = -number.exponent;
    const Magnitude truncated =
        places < width_of(number.magnitude) ? number.magnitude >> places : 0;
    const auto whole =
        integers_toward_zero ? truncated : shift_to_nearest(number.magnitude, places);
    if (!can_hold<T>(whole, number.negative))
      return std::nullopt;
    return static_cast<T>(number.negative ? -whole : whole);
  } else {
    using layout = float_layout<T>;
    const int last_place =
        std::max(number.exponent + width_of(number.magnitude) - 1 - layout::fraction_bits,
                 layout::least_exponent);
    const auto significand = shift_to_nearest(number.magnitude, last_place - number.exponent);
    const auto scale = std::min(last_place - layout::least_exponent, layout::exponents);
    // The significand's leading bit, and any carry from rounding, add to the exponent.
    return layout::assemble((static_cast<std::uint64_t>(scale) << layout::fraction_bits) +
                                static_cast<std::uint64_t>(significand),
                            number.negative);
  }
}

template <element T>
double to_double(T value) {
  using exact = std::conditional_t<std::is_arithmetic_v<T>, double, float>;
  return static_cast<exact>(value);
}

/// Unlike a cast by way of `float`, it rounds once. `T` is a floating-point type.
template <element T>
std::optional<T> from_double(double value) {
  using layout = float_layout<T>;
  if (std::isnan(value))
    return std::bit_cast<T>(static_cast<layout::storage>(layout::nan));
  if constexpr (std::floating_point<T>)
    return static_cast<T>(value);
  else if (value == 0)
    return layout::assemble(0, std::signbit(value));
  else if (std::isinf(value))
    return layout::assemble(layout::largest + 1, std::signbit(value));
  else
    return round_to<T>(take_apart(value), false);
}

} // namespace regroup::cli
