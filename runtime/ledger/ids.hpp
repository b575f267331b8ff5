#pragma once

// GCC 12 takes `shortage::none` to shadow `none`, unless it has seen that first.
#include "runtime/link/protocol.hpp"

#include <cstdint>
#include <limits>

namespace regroup::runtime {

/// This stands for no index: no entry, slot, member or team.
inline constexpr std::uint32_t none = std::numeric_limits<std::uint32_t>::max();

/// This is the sender's name for a request. The ledger only hands it back.
using caller_id = std::uint32_t;

/// The ledger's history is cut into numbered periods, so that a barrier can name what came before.
using period_id = std::uint64_t;

/// Names an entry for as long as it is not reused.
struct entry_ref {
  std::uint32_t index = none;
  std::uint64_t serial = 0;
};

} // namespace regroup::runtime
