#pragma once

#include "runtime/base/numbers.hpp"

#include <cmath>

namespace regroup::runtime {

/// Owns the number of shares that a worker holds, and measures how much of the time it holds any.
class load_meter {
public:
  void add(time_point now) {
    if (held_ == 0)
      catch_up(now);
    ++held_;
  }

  void remove(time_point now, std::uint32_t count = 1) {
    if (held_ == count)
      catch_up(now);
    held_ -= count;
  }

  std::uint32_t held() const { return held_; }

  duration busy(time_point now) const { return busy_ + (held_ == 0 ? duration{} : now - since_); }

  /// Returns the recent load, from 0 to 1. A moment counts for less by a factor of e with each
  /// second.
  double recent(time_point now) const {
    const double level = held_ == 0 ? 0 : 1;
    return level + ((recent_ - level) * std::exp(-seconds(now - since_)));
  }

private:
  void catch_up(time_point now) {
    recent_ = recent(now);
    busy_ = busy(now);
    since_ = now;
  }

  std::uint32_t held_ = 0;
  time_point since_{};
  duration busy_{};
  double recent_ = 0;
};

} // namespace regroup::runtime
