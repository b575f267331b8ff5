#pragma once

#include "runtime/base/ensure.hpp"
#include "runtime/base/numbers.hpp"

#include <algorithm>

namespace regroup::runtime {

/// Owns the time that the ledger has been told, and the time at which it wants to be woken.
class ledger_clock {
public:
  time_point now() const { return now_; }
  time_point next_wakeup() const { return wakeup_; }

  /// Returns whether the wake-up has come. If so, all who still wait for a time must say so again.
  bool advance(time_point now) {
    now_ = now;
    if (now < wakeup_)
      return false;
    cancel_wakeup();
    return true;
  }

  void cancel_wakeup() { wakeup_ = never; }
  void wake_at(time_point when) { wakeup_ = std::min(wakeup_, when); }

  /// Asks for a wake-up after `span`, and returns its time.
  time_point wake_after(duration span) {
    const auto when = later(now_, span);
    wake_at(when);
    return when;
  }

  /// Returns whether `when` has come. If not, the ledger is woken then.
  bool due(time_point when) {
    if (when > now_)
      wake_at(when);
    return when <= now_;
  }

private:
  time_point now_{};
  time_point wakeup_ = never;
};

/// Owns the count of some work that finishes in order, and the time of its last progress.
class progress_watch {
public:
  std::uint32_t open() const { return open_; }

  void begin(ledger_clock& time, duration limit) {
    if (open_++ == 0)
      restart(time, limit);
  }

  void end(const ledger_clock& time) {
    ensure(open_ != 0, "only work that has begun can end");
    --open_;
    note_progress(time);
  }

  void restart(ledger_clock& time, duration limit) {
    note_progress(time);
    time.wake_after(limit);
  }

  void note_progress(const ledger_clock& time) { last_progress_ = time.now(); }
  void postpone(duration span) { last_progress_ += span; }

  bool stalled(ledger_clock& time, duration limit) const {
    return open_ != 0 && time.due(later(last_progress_, limit));
  }

private:
  std::uint32_t open_ = 0;
  time_point last_progress_{};
};

} // namespace regroup::runtime
