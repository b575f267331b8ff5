#pragma once

// What each reduction does to a pair of elements.

#include <regroup/dtype.hpp>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <type_traits>

namespace regroup::kernels {

/// The type in which elements of type `T` are combined: `float` for the narrow floats.
template <class T>
using accumulator = std::conditional_t<std::is_arithmetic_v<T>, T, float>;

/// Integers are combined as unsigned ones, where overflow is defined to wrap.
template <class T>
constexpr auto wrapping(T x) {
  if constexpr (std::is_integral_v<T>)
    return static_cast<std::make_unsigned_t<std::common_type_t<T, unsigned>>>(x);
  else
    return x;
}

struct add {
  template <class T>
  constexpr T operator()(T a, T b) const {
    return static_cast<T>(wrapping(a) + wrapping(b));
  }
};

struct multiply {
  template <class T>
  constexpr T operator()(T a, T b) const {
    return static_cast<T>(wrapping(a) * wrapping(b));
  }
};

/// `min` or `max` as a GPU computes them: a NaN loses to any number, and -0 is below +0.
template <bool Least>
struct extreme {
  template <class T>
  constexpr T operator()(T a, T b) const {
    if constexpr (std::is_floating_point_v<T>) {
      if (std::isnan(a))
        return b;
      if (a == b)
        return std::signbit(a) == Least ? a : b;
    }
    return Least ? std::min(a, b) : std::max(a, b); // these keep `a` if `b` is a NaN
  }
};

/// Calls `f` with the function object that combines two elements under `reduction`.
template <class F>
[[gnu::always_inline]] constexpr decltype(auto) with_combiner(op reduction, F&& f) {
  switch (reduction) {
  case op::prod: return f(multiply{});
  case op::min: return f(extreme<true>{});
  case op::max: return f(extreme<false>{});
  case op::sum:
  case op::avg: break;
  }
  return f(add{});
}

/// An element times a PreMulSum's factor, before any rounding to `T`.
template <class T>
constexpr accumulator<T> scaled(T x, T factor) {
  return multiply{}(static_cast<accumulator<T>>(x), static_cast<accumulator<T>>(factor));
}

/// Turns the sum over `ranks` into their average.
template <class T>
constexpr T average(T sum, int ranks) {
  return static_cast<T>(sum / static_cast<std::common_type_t<T, int>>(ranks));
}

/// Processors disagree on which NaN an operation gives, so results carry one of regroup's choosing.
template <class T>
constexpr T canonical(T x) {
  if constexpr (std::is_floating_point_v<T>) {
    using bits = std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>;
    return std::isnan(x) ? std::bit_cast<T>(std::numeric_limits<bits>::max()) : x;
  } else {
    return x;
  }
}

} // namespace regroup::kernels
