#pragma once

#include "runtime/dispatcher.hpp"

#include <thread>

namespace regroup::actors {

/// Decides whether the world polls again or sleeps. Polling from its own mailbox hears of a
/// completion within a microsecond, where being woken takes up to 200.
class pacer {
public:
  /// Polls the links once. Returns whether the world must do so again without being woken.
  bool poll(runtime::dispatcher& links, backend_kind backend, time_point now) {
    if (links.poll())
      last_progress_ = now;
    const auto quiet = now - last_progress_;
    const bool expecting = links.ledger().open_entries() != 0 &&
                           quiet < (backend == backend_kind::cuda ? gpu_spin : host_spin);
    if (expecting && quiet > busy_spin)
      std::this_thread::yield(); // the worker may be waiting for this very core
    return expecting || !links.try_sleep();
  }

private:
  /// How long after the last progress it goes on. On the host backend the workers need the core.
  static constexpr std::chrono::microseconds host_spin{50};
  static constexpr std::chrono::milliseconds gpu_spin{10};
  /// For this long it makes no system call.
  static constexpr std::chrono::microseconds busy_spin{20};

  time_point last_progress_{};
};

} // namespace regroup::actors
