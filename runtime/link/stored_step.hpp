#pragma once

// The file of a stored sequence holds its steps in order, for all ranks. Each is a `stored_step`,
// its item's tail, and its patches.

#include "runtime/link/protocol.hpp"

namespace regroup::runtime {

/// Workers keep this many sequences at most.
inline constexpr std::size_t most_stored_sequences = 64;

/// Puts something that changes from run to run into a step.
struct patch {
  enum class target : std::uint8_t {
    // These take the run's operand `from`.

    /// It becomes the step's operand `at`, whose address a kernel has at the byte `bytes`.
    operand,
    input,
    output,
    factor,

    // These take `bytes` of the run's argument bytes, beginning at `from`.

    /// They go into the step's argument bytes, beginning at `at`.
    arguments,
    /// They are the bits of the first operand.
    scalar,
    grid,
    count,
    factor_bits,
    /// They change when a collective changes on any member, since all must capture it together.
    fingerprint,
  };

  bool takes_operand() const { return to < target::arguments; }

  target to = target::operand;
  std::uint32_t at = 0;
  std::uint32_t from = 0;
  std::uint32_t bytes = 0;
};

struct stored_step {
  /// The steps of a part run as one ticket.
  std::uint32_t part = 0;
  rank_id rank = no_rank;
  std::uint32_t tail_bytes = 0;
  std::uint32_t patches = 0;
  /// Its communicator's number is 1 if the part runs on any.
  work_item item{};
};

} // namespace regroup::runtime
