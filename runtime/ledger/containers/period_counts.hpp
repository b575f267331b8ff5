#pragma once

#include "runtime/ledger/ids.hpp"

#include <map>
#include <utility>

namespace regroup::runtime {

/// Owns the numbers of one rank's unfinished shares, by the period in which they came.
class period_counts {
public:
  /// `period` must be the current period.
  void add(period_id period) {
    if (period != newest_ && in_newest_ != 0)
      older_.emplace_hint(older_.end(), newest_, std::exchange(in_newest_, 0));
    newest_ = period;
    ++in_newest_;
  }

  void remove(period_id period) {
    if (period == newest_)
      --in_newest_;
    else if (const auto count = older_.find(period); --count->second == 0)
      older_.erase(count);
  }

  bool any_before(period_id period) const {
    return older_.empty() ? in_newest_ != 0 && newest_ < period : older_.begin()->first < period;
  }

  std::size_t total() const {
    auto sum = in_newest_;
    for (const auto& [period, count] : older_)
      sum += count;
    return sum;
  }

private:
  period_id newest_ = 0;
  std::size_t in_newest_ = 0;
  /// No count in this map is 0.
  std::map<period_id, std::size_t> older_;
};

} // namespace regroup::runtime
