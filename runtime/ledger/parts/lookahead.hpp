#pragma once

#include "runtime/base/prefetch.hpp"
#include "runtime/ledger/parts/dependency_tracker.hpp"

#include <vector>

namespace regroup::runtime {

/// Owns a guess at which entry starts after which. Thousands that wait do not fit the cache, so
/// each start fetches what the next few in its line will need. It changes nothing but speed.
class lookahead {
public:
  lookahead(const entry_table& entries, const dependency_tracker& dependencies)
      : entries_{entries}, dependencies_{dependencies} {}

  void note_arrival(const entry& e) {
    if (!worthwhile() || e.at() != stage::waiting)
      return;
    later_.resize(entries_.slots());
    later_[e.index] = e.index;
    if (const auto earlier = dependencies_.any_blocker(e); earlier != none)
      later_[earlier] = e.index;
  }

  /// Each step reads only what the step after it has fetched at the start before.
  void note_start(const entry& e) const {
    if (!worthwhile() || e.index >= later_.size())
      return;
    const auto soon = later_[e.index];
    const auto& next = entries_[later_[soon]];
    dependencies_.prefetch_edges(e);
    dependencies_.prefetch_claims(entries_[soon]);
    prefetch(next.shares.data(), next.shares.size());
    prefetch(next.job.io.data(), next.job.io.size());
    prefetch(next.job.operations.data(), next.job.operations.size());
    prefetch(next.job.ranks.data(), next.job.ranks.size());
    next.dependencies.prefetch_lists();
    next.requesters.prefetch_lists();
    prefetch(&entries_[later_[later_[soon]]]);
  }

private:
  bool worthwhile() const { return entries_.in_use() > least; }

  std::size_t least = std::getenv("RG_NO_LOOK") ? 99999999 : 512;
  const entry_table& entries_;
  const dependency_tracker& dependencies_;
  /// For each entry, this has one that waits for it, or else any.
  std::vector<std::uint32_t> later_;
};

} // namespace regroup::runtime
