// A machine or a GPU is lost, and its ranks' device memory with it.
//
// Its workers may live on, but they can write only to that memory, and to communicators that the
// survivors give up. So they count as exited at once. The heaps keep their layout: handles stay
// valid, and when the machine is back a buffer is as good as new once it has been overwritten.

#include "runtime/ledger/ledger.hpp"

#include <algorithm>

namespace regroup::runtime {

void ledger::machine_lost(std::span<const rank_id> ranks, const std::string& cause) {
  for (const auto id : ranks) {
    record(id).wiped_after = last_serial_;
    record(id).bare = true;
    lose(id, fault_reason::node_lost);
  }
  for (auto* launched : all_launched()) {
    auto& e = *launched;
    for (auto& piece : e.shares) {
      // It shrinks when its fence has closed, even if the machine is back by then.
      piece.absent |= e.at == stage::fencing && wiped(e, piece);
      if (e.at == stage::local && !e.job.collective() && wiped(e, piece))
        e.abandoned |= std::exchange(e.committed, false);
    }
  }
  for (const auto id : ranks)
    rank_down(id, cause);
  for (const auto id : ranks) {
    allocations_.mark_lost(id);
    for (const auto& unreaped = record(id).borrowed_by_lost; !unreaped.empty();)
      worker_exited(id, unreaped.begin()->first, {cause, fault_reason::node_lost, blame::nobody});
  }
  for (auto* e : all_launched()) {
    if (e->answered && (e->at == stage::local || e->at == stage::computing))
      write_off(*e);
  }
  settle();
}

/// Whether the memory that this share was for has been lost since the entry came.
bool ledger::wiped(const entry& e, const share& piece) const {
  return e.serial <= rank(piece.rank).wiped_after;
}

/// A staged result or a backup that waited for the rank is gone, so there is nothing to apply.
void ledger::write_off(entry& e) {
  if (e.abandoned) {
    if (e.outstanding == 0)
      retire(e);
    return;
  }
  const auto unfinished = e.unfinished;
  for (auto& piece : e.shares) {
    if (piece.state == share::phase::unsent && wiped(e, piece)) {
      piece.state = share::phase::done;
      --e.unfinished;
    }
  }
  if (e.unfinished == unfinished)
    return;
  if (e.job.program)
    drive(e);
  else
    e.unfinished == 0 ? retire(e) : complete_shares(e);
}

} // namespace regroup::runtime
