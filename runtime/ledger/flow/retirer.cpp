#include "runtime/ledger/flow/retirer.hpp"

namespace regroup::runtime {

void retirer::retire(entry& e) {
  ensure(e.answered() && e.attempts.outstanding() == 0, "an entry retires answered and fenced");
  // A lease succeeds before it has written anything, and `lease_manager` notes its output.
  const bool took_effect = e.committed() || (e.requesters.succeeded() && e.at() != stage::leased);
  if (took_effect || (e.is_program() && e.attempts.count() != 0)) {
    e.unfinished = e.is_program() ? 0 : e.unfinished;
    release_finished_shares(e);
  } else if (e.attempts.count() != 0) {
    for_each_exposed(e, [&](const region& bytes) { allocations_.mark_lost(bytes); });
  }
  withdraw(e);
  suspects_.remove(e);
  dependencies_.close(e);
  if (e.job.allocates() && !e.requesters.succeeded()) {
    allocations_.invalidate(e.job.new_slot());
    dependencies_.close_allocation(e.job.new_slot());
  }
  if (e.is(request_kind::seal) && !e.requesters.succeeded())
    allocations_.withdraw_seal(e.job.io.front().output.allocation);
  if (e.job.actor() != 0)
    calls_.remove(e);
  barriers_.close(e);
  attempts_.forget_launch(e);
  e.job.for_each_team([&](team_id id) { teams_.remove_entry(id); });
  entries_.close(e);
}

void retirer::release_finished_shares(entry& e) {
  // A slice of a collective's segments writes on every rank.
  if (e.unfinished != 0 && e.is(request_kind::collective) && hardware_.engine().runs_segments)
    return;
  const auto finished = [&](std::size_t member) {
    const auto state = e.shares[member].state;
    return e.unfinished == 0 || state == share::phase::done || state == share::phase::idle;
  };
  const bool changes_losses = e.is_program() || allocations_.any_lost();
  for (std::size_t member = 0; member < e.shares.size(); ++member) {
    if (!finished(member))
      continue;
    auto& own = e.shares[member];
    memory_.return_scratch(own);
    barriers_.finish_share(own);
    if (std::exchange(own.state, share::phase::idle) != share::phase::idle && changes_losses)
      note_outputs(e, member);
  }
  dependencies_.release_claims(e, finished);
}

/// Marks what a member has overwritten as known, and what a failed program has left as lost.
void retirer::note_outputs(const entry& e, std::size_t member) {
  if (workers_.memory_lost(e, e.shares[member]))
    return;
  if (!e.is_program()) {
    for (std::size_t i = 0; allocations_.any_lost() && i < e.job.operations.size(); ++i)
      allocations_.mark_known(e.job.io_of(i, member).output);
    return;
  }
  const bool succeeded = e.requesters.succeeded();
  for (const auto& used : e.job.program->uses) {
    if (used.member == member && succeeded && used.mode == access::write)
      allocations_.mark_known(used.bytes);
    else if (used.member == member && !succeeded && e.job.program->exposes(used))
      allocations_.mark_lost(used.bytes);
  }
}

void retirer::wind_down_program(entry& e) {
  const bool was_restoring = e.job.program->pass == program::pass_kind::restoring;
  if (programs_.wind_down(e))
    retire(e);
  else if (was_restoring)
    release_finished_shares(e);
}

void retirer::withdraw(entry& e) {
  if (e.is(request_kind::collective) && e.at() == stage::queued)
    teams_.leave_queue(e);
  else if (e.is_program())
    programs_.leave_queue(e);
  else if (e.job.is_transfer())
    transfers_.withdraw(e);
  memory_.withdraw(e);
}

} // namespace regroup::runtime
