// Elements in vector lanes: arithmetic.hpp and narrow_float.hpp over again, for Highway. It is
// included once for each instruction set, which is why its guard toggles.

#if defined(REGROUP_CPU_LANES) == defined(HWY_TARGET_TOGGLE)
#ifdef REGROUP_CPU_LANES
#undef REGROUP_CPU_LANES
#else
#define REGROUP_CPU_LANES
#endif

#include "kernels/arithmetic.hpp"

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace regroup::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
constexpr bool is_narrow_float = !std::is_arithmetic_v<T>;

/// Bytes are combined in 32 bits, since no instruction set multiplies them.
template <class T>
using lane_of =
    std::conditional_t<std::is_integral_v<T> && sizeof(T) == 1, std::int32_t, accumulator<T>>;

template <class T>
struct stored_as {
  using type = T;
};

template <unsigned Exponent, unsigned Mantissa>
struct stored_as<narrow_float<Exponent, Mantissa>> {
  using type = narrow_float<Exponent, Mantissa>::storage;
};

/// Converts vectors of `T` between memory and the lanes in which they are combined.
template <class T>
struct lanes {
  using stored = stored_as<T>::type;
  using wide_tag = hn::ScalableTag<lane_of<T>>;
  using bits_tag = hn::RebindToSigned<wide_tag>;
  using stored_tag = hn::Rebind<stored, wide_tag>;
  using wide = hn::Vec<wide_tag>;

  static HWY_INLINE wide load(const std::byte* from) {
    const auto held = hn::LoadU(stored_tag{}, reinterpret_cast<const stored*>(from));
    if constexpr (is_narrow_float<T>)
      return widen(hn::PromoteTo(bits_tag{}, held));
    else if constexpr (sizeof(T) == 1)
      return hn::PromoteTo(wide_tag{}, held);
    else
      return held;
  }

  static HWY_INLINE hn::Vec<stored_tag> pack(wide total) {
    if constexpr (is_narrow_float<T>)
      return hn::DemoteTo(stored_tag{}, narrow(total));
    else if constexpr (sizeof(T) == 1)
      return hn::DemoteTo(stored_tag{}, wrap(total));
    else if constexpr (std::is_floating_point_v<T>)
      return hn::IfThenElse(hn::IsNaN(total), splat(canonical(std::numeric_limits<T>::quiet_NaN())),
                            total);
    else
      return total;
  }

  static HWY_INLINE wide splat(lane_of<T> value) { return hn::Set(wide_tag{}, value); }

  static HWY_INLINE wide combine(add /*how*/, wide a, wide b) { return hn::Add(a, b); }

  static HWY_INLINE wide combine(multiply /*how*/, wide a, wide b) {
    if constexpr (std::is_same_v<T, std::int64_t>) {
      const hn::RebindToUnsigned<wide_tag> tag;
      return hn::BitCast(wide_tag{}, hn::Mul(hn::BitCast(tag, a), hn::BitCast(tag, b)));
    } else {
      return hn::Mul(a, b);
    }
  }

  template <bool Least>
  static HWY_INLINE wide combine(extreme<Least> /*how*/, wide a, wide b) {
    if constexpr (std::is_integral_v<T>) {
      return Least ? hn::Min(a, b) : hn::Max(a, b);
    } else {
      const auto take_b = hn::Or(hn::IsNaN(a), Least ? hn::Lt(b, a) : hn::Lt(a, b));
      // Equal numbers have equal bits, but for the sign of a zero.
      return hn::IfThenElse(hn::Eq(a, b), Least ? hn::Or(a, b) : hn::And(a, b),
                            hn::IfThenElse(take_b, b, a));
    }
  }

  static HWY_INLINE wide mean(wide sum, int ranks) {
    if constexpr (std::is_integral_v<T>) {
      // No instruction set divides integers.
      std::array<lane_of<T>, HWY_MAX_BYTES / sizeof(lane_of<T>)> each;
      hn::StoreU(sum, wide_tag{}, each.data());
      for (auto& x : std::span{each}.first(hn::Lanes(wide_tag{})))
        x = average(static_cast<T>(x), ranks); // NOLINT(bugprone-signed-char-misuse)
      return hn::LoadU(wide_tag{}, each.data());
    } else {
      return hn::Div(sum, splat(static_cast<lane_of<T>>(ranks)));
    }
  }

private:
  using bits = hn::Vec<bits_tag>;

  static HWY_INLINE bits all(std::uint32_t pattern) {
    return hn::Set(bits_tag{}, static_cast<std::int32_t>(pattern));
  }
  static HWY_INLINE bits bits_of(wide x) { return hn::BitCast(bits_tag{}, x); }
  static HWY_INLINE wide float_of(bits x) { return hn::BitCast(wide_tag{}, x); }

  static HWY_INLINE wide wrap(wide x) {
    if constexpr (std::is_signed_v<T>)
      return hn::ShiftRight<24>(hn::ShiftLeft<24>(x));
    else
      return hn::And(x, all(0xff));
  }

  static HWY_INLINE wide widen(bits held) {
    using format = T::format;
    const auto shifted = hn::ShiftLeft<31 - format::sign_position>(held);
    if constexpr (format::rebias == 0) {
      return float_of(shifted);
    } else {
      const auto magnitude = hn::And(held, all(format::magnitude_mask));
      const auto base = all(format::subnormal_base);
      const auto subnormal = bits_of(hn::Sub(float_of(hn::Add(base, magnitude)), float_of(base)));
      auto value = hn::Add(hn::ShiftLeft<format::dropped_bits>(magnitude), all(format::rebias));
      // All ones in the exponent make an infinity or a NaN, as the mantissa says.
      value = hn::IfThenElse(hn::Gt(magnitude, all(format::largest_finite)),
                             hn::Or(value, all(format::f32_infinity)), value);
      value = hn::IfThenElse(hn::Lt(magnitude, all(format::first_normal)), subnormal, value);
      return float_of(hn::Or(value, hn::AndNot(all(format::f32_nan), shifted)));
    }
  }

  static HWY_INLINE bits narrow(wide x) {
    using format = T::format;
    constexpr int dropped = format::dropped_bits;
    const auto magnitude = hn::And(bits_of(x), all(format::f32_nan));
    const auto odd = hn::And(hn::ShiftRight<dropped>(magnitude), all(1));
    const auto half = all((1U << (format::dropped_bits - 1)) - 1 - format::rebias);
    auto rounded = hn::ShiftRight<dropped>(hn::Add(hn::Add(magnitude, half), odd));
    if constexpr (format::rebias != 0) {
      const auto base = all(format::subnormal_base);
      const auto subnormal = hn::Sub(bits_of(hn::Add(float_of(magnitude), float_of(base))), base);
      rounded = hn::IfThenElse(hn::Lt(magnitude, all(format::smallest_normal)), subnormal,
                               hn::Min(rounded, all(format::overflow)));
    }
    const auto sign = hn::And(hn::ShiftRight<31>(bits_of(x)), all(format::magnitude_mask + 1));
    return hn::IfThenElse(hn::Gt(magnitude, all(format::f32_infinity)), all(format::magnitude_mask),
                          hn::Or(rounded, sign));
  }
};

} // namespace regroup::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
