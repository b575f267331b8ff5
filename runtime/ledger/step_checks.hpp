#pragma once

// What a step must be like by itself, whatever program it is in.

#include "runtime/ledger/program_writer.hpp"

namespace regroup::runtime {

std::optional<failure> check_built_in(const built_in_call& call, const allocation_table& memory);

/// Checks a launch's grid, block and shared memory.
std::optional<failure> check_shape(const routine_call& call);

/// Checks the arguments of a kernel, or of a task that has declared its parameters.
std::optional<failure> check_arguments(const routine_call& call);

inline constexpr std::array<std::uint32_t, 3> largest_grid{0x7fffffff, 0xffff, 0xffff};

/// Returns whether each size is from 1 to its limit.
inline bool within(const std::array<std::uint32_t, 3>& sizes,
                   const std::array<std::uint32_t, 3>& most) {
  return std::ranges::equal(sizes, most, [](auto size, auto top) { return size - 1 < top; });
}

} // namespace regroup::runtime
