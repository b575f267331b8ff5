#pragma once

// The tail of a work item that is an instruction: an `instruction`, its operands, and argument
// bytes.

#include "runtime/base/numbers.hpp"
#include "runtime/link/protocol.hpp"

#include <array>
#include <vector>

namespace regroup::runtime {

// Within these limits, a work item fits in a record of the link.
inline constexpr std::size_t most_operands = 512;
inline constexpr std::size_t most_argument_bytes = 32 * kib;

/// The most bytes that tasks may return, for each rank and request.
inline constexpr std::size_t most_returned_bytes = mib;
/// The most bytes of the message to an actor, and of each rank's answer.
inline constexpr std::size_t longest_actor_message = 128 * mib;

/// Each built-in operation is shown with its operands.
enum class opcode : std::uint8_t {
  /// The operands are the value and the destination.
  fill,
  /// The operands of `copy` and `cast` are the source and the destination.
  copy,
  cast,
  /// The operands are the factor, the source and the destination.
  scale,
  /// The operands are a, x and y.
  axpy,
  /// This is a `copy` from or to a host buffer.
  transfer,
  /// Returns the bytes of its operand.
  fetch,
  /// The argument bytes are the next part of the message to an actor.
  message,
  kernel,
  task,
  /// Runs the part `routine` of a stored sequence. The operands and the argument bytes are what its
  /// patches take from.
  sequence,
  /// Has a spare build what it can of a stored sequence's graphs.
  prepare,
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
  /// Where in a kernel's argument bytes the operand's address goes.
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
  /// The instruction's place in a sequence, for errors. It is negative outside a sequence.
  std::int32_t number = -1;
  module_id module = 0;
  std::uint32_t routine = 0;
  /// The member's index and the team's size, for a task that is sent to a team. Otherwise `members`
  /// is 0.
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
