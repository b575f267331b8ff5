#pragma once

#include <regroup/narrow_float.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

#pragma GCC visibility push(default)
namespace regroup {

/// The type of a buffer's elements.
enum class dtype : std::uint8_t { i8, u8, i32, u32, i64, u64, f16, bf16, f32, f64, f8e4m3, f8e5m2 };

using f16 = narrow_float<5, 10>;
using bf16 = narrow_float<8, 7>;
using f8e4m3 = narrow_float<4, 3>;
using f8e5m2 = narrow_float<5, 2>;

inline constexpr std::array all_dtypes{dtype::i8,  dtype::u8,  dtype::i32,    dtype::u32,
                                       dtype::i64, dtype::u64, dtype::f16,    dtype::bf16,
                                       dtype::f32, dtype::f64, dtype::f8e4m3, dtype::f8e5m2};

/// How a reduction combines elements. Integers wrap, integer `avg` is the sum divided toward zero,
/// and `min` and `max` ignore a NaN.
enum class op : std::uint8_t { sum, prod, min, max, avg };

inline constexpr std::array all_ops{op::sum, op::prod, op::min, op::max, op::avg};

/// Calls `f` with a value of the C++ type that `type` stands for.
template <class F>
[[gnu::always_inline]] constexpr decltype(auto) with_type(dtype type, F&& f) {
  switch (type) {
  case dtype::i8: return f(std::int8_t{});
  case dtype::u8: return f(std::uint8_t{});
  case dtype::i32: return f(std::int32_t{});
  case dtype::u32: return f(std::uint32_t{});
  case dtype::i64: return f(std::int64_t{});
  case dtype::u64: return f(std::uint64_t{});
  case dtype::f16: return f(f16{});
  case dtype::bf16: return f(bf16{});
  case dtype::f32: return f(float{});
  case dtype::f64: return f(double{});
  case dtype::f8e4m3: return f(f8e4m3{});
  case dtype::f8e5m2: break;
  }
  return f(f8e5m2{});
}

namespace detail {

/// Where `T` stands in `all_dtypes`, or that list's size.
template <class T>
constexpr std::size_t dtype_index() {
  std::size_t i = 0;
  while (i < all_dtypes.size() &&
         !with_type(all_dtypes[i], [](auto x) { return std::is_same_v<decltype(x), T>; }))
    ++i;
  return i;
}

/// `long long` is another type than `std::int64_t`, and as a value means the same.
template <class T>
using value_type_of =
    std::conditional_t<std::is_same_v<T, long long>, std::int64_t,
                       std::conditional_t<std::is_same_v<T, unsigned long long>, std::uint64_t, T>>;

} // namespace detail

/// A C++ type that buffers can hold.
template <class T>
concept element = detail::dtype_index<T>() < all_dtypes.size();

template <element T>
inline constexpr dtype dtype_of = all_dtypes[detail::dtype_index<T>()];

constexpr bool is_valid(dtype type) {
  return type <= all_dtypes.back();
}

constexpr bool is_valid(op reduction) {
  return reduction <= all_ops.back();
}

constexpr std::size_t size_of(dtype type) {
  return with_type(type, [](auto x) { return sizeof(x); });
}

constexpr bool is_float(dtype type) {
  return with_type(type, [](auto x) { return !std::is_integral_v<decltype(x)>; });
}

constexpr std::string_view name_of(dtype type) {
  constexpr std::array names{"i8",  "u8",   "i32", "u32", "i64",    "u64",
                             "f16", "bf16", "f32", "f64", "f8e4m3", "f8e5m2"};
  return is_valid(type) ? names[static_cast<std::size_t>(type)] : "unknown";
}

constexpr std::string_view name_of(op reduction) {
  constexpr std::array names{"sum", "prod", "min", "max", "avg"};
  return is_valid(reduction) ? names[static_cast<std::size_t>(reduction)] : "unknown";
}

} // namespace regroup
#pragma GCC visibility pop
