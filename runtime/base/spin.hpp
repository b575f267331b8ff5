#pragma once

#include "runtime/base/numbers.hpp"

#include <thread>

namespace regroup::runtime {

inline bool has_cores_to_spare() {
  static const bool many = std::thread::hardware_concurrency() >= 8;
  return many;
}

/// How long a thread of the host backend polls before it sleeps, where `usual` is its time on one
/// machine. Across a network the next news takes longer to come, and waiting that out pays only if
/// the workers do not need the core.
inline duration spin_across_network(duration usual) {
  return has_cores_to_spare() ? std::chrono::milliseconds{1} : usual;
}

/// A Python actor's call takes too long to poll throughout, and waking the threads that pass its
/// end on would add 0.4 ms. So it is expected to take as long as the last, and they poll round
/// the time at which it is due.
inline constexpr duration poll_before_due = std::chrono::milliseconds{2};
inline constexpr duration poll_after_due = std::chrono::milliseconds{4};

/// Returns when to begin polling for a call that is due then, or `never` if it is late.
constexpr time_point start_of_polling(time_point due, time_point now) {
  return due < now - poll_after_due ? never : due - poll_before_due;
}

} // namespace regroup::runtime
