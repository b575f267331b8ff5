#include "runtime/ledger/parts/barrier_tracker.hpp"

namespace regroup::runtime {

/// The first call counts the shares that are open.
period_id barrier_tracker::begin_period() {
  if (period_ == 0) {
    period_ = 1;
    for (auto& e : entries_) {
      for (auto& each : e.shares) {
        // A rank with no part in a collective may be running its segments, and is not counted.
        if (e.at() != stage::unused && (e.is_program() || each.commands != 0))
          add_share(each);
      }
    }
  }
  return ++period_;
}

void barrier_tracker::add_flush(entry& e, period_id before) {
  for (std::uint32_t member = 0; member < e.shares.size(); ++member) {
    auto& rank = ranks_[e.shares[member].rank];
    if (!rank.unfinished.any_before(before))
      continue;
    e.shares[member].barrier.position_ = rank.flushes.add({e.index, member, before});
    dependency_tracker::block(e);
  }
}

void barrier_tracker::remove_share(share& which) {
  auto& rank = ranks_[which.rank];
  rank.unfinished.remove(std::exchange(which.barrier.period_, 0));
  while (!rank.flushes.empty() && !rank.unfinished.any_before(rank.flushes.front().turn)) {
    const auto member = rank.flushes.front().member;
    auto& flush = entries_[rank.flushes.take_front()];
    flush.shares[member].barrier.position_.reset();
    dependencies_.unblock(flush.ref());
  }
}

void barrier_tracker::remove_shares(entry& e) {
  for (auto& each : e.shares) {
    if (const auto position = each.barrier.position_)
      ranks_[each.rank].flushes.remove(*position);
    finish_share(each);
  }
}

void barrier_tracker::check_invariants(entry_list open) const {
  std::size_t unfinished = 0;
  std::size_t flushing = 0;
  for (const auto* e : open) {
    for (const auto& each : e->shares) {
      unfinished += each.barrier.period_ != 0 ? 1 : 0;
      flushing += each.barrier.position_ ? 1U : 0U;
    }
  }
  for (const auto& rank : ranks_) {
    unfinished -= rank.unfinished.total();
    flushing -= rank.flushes.size();
    ensure(rank.flushes.empty() || rank.unfinished.any_before(rank.flushes.front().turn),
           "a flush waits only for unfinished shares");
  }
  ensure(unfinished == 0 && flushing == 0, "barriers count the shares of open entries");
}

} // namespace regroup::runtime
