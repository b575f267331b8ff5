#pragma once

#include "runtime/base/spin.hpp"
#include "runtime/pool/worker_pool.hpp"

#include <regroup/config.hpp>

#include <thread>

namespace regroup::runtime {

/// Decides whether a world or a session polls again or sleeps. Polling from its own mailbox hears
/// of a completion within a microsecond, where being woken takes up to 200.
class pacer {
public:
  explicit pacer(bool across_network)
      : host_spin_{across_network ? spin_across_network(host_spin) : host_spin} {}

  /// Polls the workers once. Returns whether that must be done again without a wake-up. `busy` says
  /// whether news is worth spinning for after so long, and `owed` whether any can come at all.
  template <class Busy, class Owed>
  bool poll(worker_pool& workers, backend_kind backend, time_point now, Busy busy, Owed owed) {
    if (workers.poll(now))
      last_progress_ = now;
    const auto quiet = now - last_progress_;
    const bool expecting =
        busy(quiet) && quiet < (backend == backend_kind::cuda ? gpu_spin : host_spin_);
    if (expecting && quiet > busy_spin)
      std::this_thread::yield(); // the worker may be waiting for this very core
    return expecting || !workers.try_sleep(now, owed());
  }

private:
  /// How long after the last progress polling goes on. On the host backend the workers need the
  /// core.
  static constexpr std::chrono::microseconds host_spin{50};
  static constexpr std::chrono::milliseconds gpu_spin{10};
  /// For this long the pacer makes no system call.
  static constexpr std::chrono::microseconds busy_spin{20};

  duration host_spin_;
  time_point last_progress_{};
};

} // namespace regroup::runtime
