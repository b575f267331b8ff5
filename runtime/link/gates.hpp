#pragma once

#include "runtime/link/protocol.hpp"

#include <array>
#include <atomic>

namespace regroup::runtime {

/// Decides a race between a worker, which wants to take a ticket past some point, and the service,
/// which wants to keep it from that. Whoever comes first wins, and neither waits for the other.
/// Each entry has one gate, which belongs to the latest attempt that has come to it.
class gates {
public:
  /// Each of these returns whether it has won.
  bool pass(const ticket& which) { return decide(which, passed(which)) == passed(which); }
  bool close(const ticket& which) { return decide(which, passed(which) + 1) != passed(which); }

private:
  static std::uint64_t passed(const ticket& which) { return 2 * which.attempt; }

  std::uint64_t decide(const ticket& which, std::uint64_t wanted) {
    auto& gate = states_.at(which.entry);
    auto seen = gate.load();
    while (seen < passed(which)) {
      if (gate.compare_exchange_weak(seen, wanted))
        return wanted;
    }
    return seen;
  }

  std::array<std::atomic<std::uint64_t>, gate_count> states_;
};

} // namespace regroup::runtime
