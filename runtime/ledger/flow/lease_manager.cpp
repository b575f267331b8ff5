#include "runtime/ledger/flow/lease_manager.hpp"

#include <algorithm>

namespace regroup::runtime {

void lease_manager::offer(entry& e) {
  const auto& used = e.job.io.front();
  const auto& bytes = used.output.allocation != none ? used.output : used.input;
  const auto& whole = allocations_[bytes.allocation];
  dependencies_.claim_deferred();
  e.move_to(stage::leased);
  replies_.offer(e.requesters.first_caller(),
                 {e.ref(), bytes.allocation, whole.kind, whole.memory + bytes.range.begin});
}

void lease_manager::grant(entry& e, std::optional<failure> refusal) {
  if (refusal) {
    refusal->rank = e.job.ranks.front();
    responses_.fail(e, std::move(*refusal));
    return;
  }
  sharing_.set_leases(++held_);
  responses_.succeed(e);
  // To a barrier, the lease is over now.
  e.shares.front().state = share::phase::idle;
  barriers_.finish_share(e.shares.front());
}

void lease_manager::end(entry& e, lease_outcome how) {
  if (const auto& range = e.job.io.front().output;
      !range.empty() && how != lease_outcome::untouched) {
    const bool memory_lost = workers_.memory_lost(e, e.shares.front()) &&
                             allocations_[range.allocation].kind == memory_kind::device;
    if (how == lease_outcome::written && !memory_lost)
      allocations_.mark_known(range);
    else
      allocations_.mark_lost(range);
  }
  sharing_.set_leases(--held_);
  retirement_.retire(e);
}

void lease_manager::check_invariants(entry_list open) const {
  const auto granted = std::ranges::count_if(
      open, [](const entry* e) { return e->at() == stage::leased && e->requesters.succeeded(); });
  ensure(std::cmp_equal(granted, held_), "the leases that are held are counted");
}

} // namespace regroup::runtime
