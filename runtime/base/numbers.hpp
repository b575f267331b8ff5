#pragma once

#include <regroup/ids.hpp>

#include <cstdint>

namespace regroup::runtime {

inline constexpr std::uint64_t kib = 1024;
inline constexpr std::uint64_t mib = 1024 * kib;
inline constexpr std::uint64_t gib = 1024 * mib;

inline constexpr time_point never = time_point::max();

constexpr std::uint64_t round_up(std::uint64_t value, std::uint64_t step) {
  return (value + step - 1) / step * step;
}

/// `from + span`, or `never` where that would overflow.
constexpr time_point later(time_point from, duration span) {
  return span >= never - from ? never : from + span;
}

constexpr double seconds(duration span) {
  return std::chrono::duration<double>{span}.count();
}

} // namespace regroup::runtime
