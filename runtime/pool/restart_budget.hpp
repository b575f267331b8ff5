#pragma once

#include "runtime/base/numbers.hpp"

#include <algorithm>
#include <deque>
#include <optional>
#include <utility>

namespace regroup::runtime {

/// Decides whether, and how soon, a rank gets another worker.
class restart_budget {
public:
  restart_budget(int restarts, duration window) : restarts_{restarts}, window_{window} {}

  /// Pays for one restart. Returns how long to wait before it, or nothing if the budget is spent.
  /// Starts that fail slowly would never fill the window, so that many in a row spend it too.
  std::optional<duration> spend(time_point now, bool start_failed) {
    failed_starts_ = start_failed ? failed_starts_ + 1 : 0;
    while (!spent_.empty() && now - spent_.front() >= window_)
      spent_.pop_front();
    if (std::ssize(spent_) >= restarts_ || failed_starts_ > restarts_)
      return std::nullopt;
    spent_.push_back(now);
    if (failed_starts_ < 2)
      return duration::zero();
    return std::min<duration>(first_delay * (1 << std::min(failed_starts_ - 2, 8)), longest_delay);
  }

  /// A limit of the machine's costs nothing, and may last. Returns how long to wait for it to pass.
  duration wait_out_limit(time_point now) {
    const bool lasts = now - std::exchange(last_limit_, now) < 10 * longest_delay;
    limit_delay_ = lasts ? std::min<duration>(2 * limit_delay_, longest_delay) : first_delay;
    return limit_delay_;
  }

  /// The rank has gone down. Returns how long to wait before reviving it.
  duration pause_while_down(time_point now, duration first) {
    constexpr int most_doublings = 6;
    relapses_ = now < relapse_until_ ? std::min(relapses_ + 1, most_doublings) : 0;
    // CAF's clock cannot take every length of time.
    const auto pause = std::min<duration>(first, std::chrono::days{365}) * (1 << relapses_);
    relapse_until_ = later(later(now, pause), window_);
    return pause;
  }

  void refill() {
    spent_.clear();
    failed_starts_ = 0;
  }

  void worker_started() { failed_starts_ = 0; }

private:
  static constexpr std::chrono::milliseconds first_delay{50};
  static constexpr std::chrono::seconds longest_delay{1};

  int restarts_;
  duration window_;
  std::deque<time_point> spent_;
  int failed_starts_ = 0;
  int relapses_ = 0;
  time_point relapse_until_{};
  time_point last_limit_{};
  duration limit_delay_ = first_delay;
};

} // namespace regroup::runtime
