#pragma once

#include "runtime/ledger/containers/per_rank.hpp"
#include "runtime/ledger/containers/period_counts.hpp"
#include "runtime/ledger/parts/dependency_tracker.hpp"

#include <regroup/config.hpp>

namespace regroup::runtime {

/// Owns what barriers wait for: each rank's count of its unfinished shares by period, and the
/// flushes that wait for those. So a flush costs the same however much is open before it.
class barrier_tracker {
public:
  barrier_tracker(const config& settings, entry_table& entries, dependency_tracker& dependencies)
      : entries_{entries}, dependencies_{dependencies}, ranks_{settings.ranks} {}

  period_id begin_period();

  /// Blocks a flush on each of its ranks that has an unfinished share from before that period.
  void add_flush(entry& e, period_id before);

  /// Counts a new share as unfinished, unless it is idle. A world without barriers counts nothing.
  void add_share(share& added) {
    if (period_ != 0 && added.state != share::phase::idle)
      ranks_[added.rank].unfinished.add(added.barrier.period_ = period_);
  }

  /// Barriers no longer wait for the share.
  void finish_share(share& which) {
    if (which.barrier.period_ != 0)
      remove_share(which);
  }

  /// Forgets an entry that retires.
  void close(entry& e) {
    if (period_ != 0)
      remove_shares(e);
  }

  void check_invariants(entry_list open) const;

private:
  struct rank_barriers {
    period_counts unfinished;
    /// A flush's turn is the first period that it does not wait for.
    wait_queue flushes;
  };

  void remove_share(share& which);
  void remove_shares(entry& e);

  entry_table& entries_;
  dependency_tracker& dependencies_;

  per_rank<rank_barriers> ranks_;
  /// The period is 0 until the first barrier.
  period_id period_ = 0;
};

} // namespace regroup::runtime
