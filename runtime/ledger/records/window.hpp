#pragma once

#include "runtime/base/numbers.hpp"
#include "runtime/ledger/containers/wait_queue.hpp"

namespace regroup::runtime {

/// A window holds the entries that wait for a worker, and says how much that worker has already.
/// What waits here is still `not_started` when its deadline comes, so a worker gets only enough to
/// keep it busy.
struct window {
  wait_queue queue;
  std::uint64_t load = 0;
};

/// Windows are full at these loads, in bytes.
inline constexpr std::uint64_t collective_window = 256 * mib;
inline constexpr std::uint64_t transfer_window = 8 * mib;

/// Each entry has a least weight, so that a window is also full with this many.
inline constexpr std::uint32_t most_in_window = 256;

} // namespace regroup::runtime
