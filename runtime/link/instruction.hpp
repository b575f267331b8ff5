#pragma once

// The tail of a step that is an instruction: an `instruction`, its operands, and argument bytes.

#include "runtime/base/numbers.hpp"
#include "runtime/link/protocol.hpp"

#include <array>
#include <vector>

namespace regroup::runtime {

// With these, a step fits in a record of the link.
inline constexpr std::size_t most_operands = 512;
inline constexpr std::size_t most_argument_bytes = 32 * kib;

/// For each rank and request.
inline constexpr std::size_t most_returned_bytes = mib;

/// Each built-in operation is shown with its operands.
enum class opcode : std::uint8_t {
  /// Value, to.
  fill,
  /// From, to.
  copy,
  cast,
  /// Factor, from, to.
  scale,
  /// A, x, y.
  axpy,
  kernel,
  task,
  /// Leaves the image in the module's file.
  compile,
  /// Returns the module's routines.
  load,
  unload,
};

constexpr bool is_built_in(opcode code) {
  return code < opcode::kernel;
}

struct operand {
  /// A scalar in arena 0 has its bits in the offset.
  place at{};
  std::uint64_t count = 0;
  /// Of a kernel's: where in the argument bytes its address goes.
  std::uint32_t position = 0;
  dtype type = dtype::u8;
};

struct launch_shape {
  std::array<std::uint32_t, 3> grid{};
  std::array<std::uint32_t, 3> block{};
  std::uint32_t shared_bytes = 0;
  bool cooperative = false;
};

struct instruction {
  opcode code = opcode::fill;
  std::uint16_t operands = 0;
  /// Its place in a sequence, for errors. Negative if it is in none.
  std::int32_t number = -1;
  module_id module = 0;
  std::uint32_t routine = 0;
  /// Of a task that is sent to a team. Else `members` is 0.
  std::uint16_t member = 0;
  std::uint16_t members = 0;
  launch_shape shape{};
};

inline void encode(std::vector<std::byte>& to, instruction head, std::span<const operand> operands,
                   byte_view arguments = {}) {
  head.operands = static_cast<std::uint16_t>(operands.size());
  for (const byte_view part :
       {byte_view{std::as_bytes(std::span{&head, 1})}, std::as_bytes(operands), arguments})
    to.insert(to.end(), part.begin(), part.end());
}

} // namespace regroup::runtime
