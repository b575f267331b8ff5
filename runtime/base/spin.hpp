#pragma once

#include <regroup/ids.hpp>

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

} // namespace regroup::runtime
