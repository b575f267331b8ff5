#pragma once

#include "kernels/gate.hpp"
#include "runtime/link/protocol.hpp"

#include <array>
#include <atomic>

namespace regroup::runtime {

/// Decides a race between a worker, which wants to take a ticket past some point, and the service,
/// which wants to keep it from that. Whoever comes first wins, and neither waits for the other.
/// Each entry has one gate, which belongs to the latest attempt that has come to it.
///
/// A gate that the worker's kernel has reached can only be passed, since the kernel may have gone
/// on. It has done so for certain if the gate is still open once it has finished.
class alignas(4096) gates {
public:
  /// Each of these returns whether it has won.
  bool pass(const ticket& which) { return raise(which, passed(which)) == passed(which); }
  bool close(const ticket& which) {
    raise(which, closing(which));
    return raise(which, reached(which) ? passed(which) : closed(which)) != passed(which);
  }

  bool is_open(const ticket& which) { return state(which) < closing(which); }
  bool reached(const ticket& which) {
    return std::atomic_ref{all_.at(which.entry).reached} == closing(which);
  }

  /// A kernel is given these two. Its worker pins `bytes`.
  static std::size_t offset_of(const ticket& which) { return which.entry * sizeof(kernels::gate); }
  static std::uint64_t closing(const ticket& which) { return 3 * which.attempt; }
  std::span<std::byte> bytes() { return std::as_writable_bytes(std::span{all_}); }

private:
  static std::uint64_t passed(const ticket& which) { return closing(which) + 1; }
  static std::uint64_t closed(const ticket& which) { return closing(which) + 2; }

  std::atomic_ref<std::uint64_t> state(const ticket& which) {
    return std::atomic_ref{all_.at(which.entry).state};
  }

  /// Returns the state, which stays as it is once it has been decided.
  std::uint64_t raise(const ticket& which, std::uint64_t wanted) {
    const auto gate = state(which);
    auto seen = gate.load();
    while (seen < passed(which)) {
      if (gate.compare_exchange_weak(seen, wanted))
        return wanted;
    }
    return seen;
  }

  std::array<kernels::gate, gate_count> all_;
};

} // namespace regroup::runtime
