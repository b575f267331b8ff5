// What a barrier waits for. Each rank counts its unfinished shares by period, so a flush costs the
// same however much is open before it.

#include "runtime/ledger/ledger.hpp"

namespace regroup::runtime {

/// A world without barriers never pays for backlogs, so the first call counts what is open.
period_id ledger::begin_period() {
  if (period_ == 0) {
    period_ = 1;
    for (auto& e : entries_) {
      for (auto& piece : e.shares) {
        // On the direct engine, a rank with no part in a collective may be running it.
        if (e.at != stage::unused && (e.job.program || piece.steps != 0))
          enter_backlog(piece);
      }
    }
  }
  return ++period_;
}

void ledger::flush(const terms& how, std::span<const rank_id> ranks, period_id before) {
  auto problem = check_open();
  if (!problem)
    problem = check_ranks(ranks);
  if (problem) {
    replies_.fail(how.caller, std::move(*problem));
    return;
  }
  draft_.clear();
  draft_.ranks.assign(ranks.begin(), ranks.end());
  auto& e = open_entry(how);
  for (std::uint32_t member = 0; member < e.shares.size(); ++member) {
    auto& piece = e.shares[member];
    auto& rank = record(piece.rank);
    if (!rank.unfinished.any_before(before))
      continue;
    piece.flushing = true;
    piece.in_line = rank.flushes.add({e.index, member, before});
    ++e.blockers;
  }
  enter(e, how);
}

void ledger::enter_backlog(share& piece) {
  if (piece.state != share::phase::idle)
    record(piece.rank).unfinished.add(piece.period = period_);
}

/// To a barrier, the share is over.
void ledger::leave_backlog(share& piece) {
  if (piece.period == 0)
    return;
  auto& rank = record(piece.rank);
  rank.unfinished.remove(std::exchange(piece.period, 0));
  while (!rank.flushes.empty() && !rank.unfinished.any_before(rank.flushes.front().turn)) {
    const auto member = rank.flushes.front().member;
    auto& e = entries_[rank.flushes.take_front()];
    e.shares[member].flushing = false;
    unblock(e.ref());
  }
}

} // namespace regroup::runtime
