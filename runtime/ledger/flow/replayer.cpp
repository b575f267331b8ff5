#include "runtime/ledger/flow/replayer.hpp"

namespace regroup::runtime {

void replayer::on_drained(worker_id worker, comm_id comm) {
  if (!fences_.note_drained(worker, comm))
    return;
  release(quarantine_.confirm(worker, comm));
  for (auto* e : attempts_.launched(comm.team)) {
    const auto own = std::ranges::find(e->shares, worker.rank, &share::rank);
    if (e->at() != stage::fencing || e->comm() != comm || own == e->shares.end() ||
        !own->held_by(worker))
      continue;
    attempts_.withdraw(*e, *own);
    go_on_fenced(*e);
  }
}

void replayer::on_exited(worker_id worker, const exit_cause& end) {
  release(quarantine_.confirm(worker, std::nullopt));
  for (auto* e : attempts_.all_launched()) {
    const auto held = [&](const share& each) { return each.held_by(worker); };
    if (std::ranges::none_of(e->shares, held))
      continue;
    for (std::uint32_t member = 0; member < e->shares.size(); ++member) {
      if (!held(e->shares[member]))
        continue;
      if (e->is_program())
        program_runner::note_exit(*e, member, end);
      attempts_.withdraw(*e, e->shares[member]);
    }
    go_on_fenced(*e);
  }
}

/// A worker that was sent a share of the entry can no longer write for it.
void replayer::go_on_fenced(entry& e) {
  attempts_.note_fenced(e);
  if (e.answered() && !e.committed() && e.attempts.outstanding() == 0 && !e.is_program())
    retirement_.retire(e);
  else
    resume(e);
}

/// Local shares are taken one by one. A collective's are taken together, since any of its workers
/// may write to any member.
void replayer::try_quarantine(entry& e) {
  const auto with_lost_worker = [&](const share& each) {
    return each.state == share::phase::sent && !workers_.is_live(each.runner);
  };
  if (e.at() == stage::running || std::ranges::none_of(e.shares, with_lost_worker))
    return;
  const auto writes = late_writes_of(e, hardware_.engine().runs_segments);
  if (writes == late_writes::harmful)
    return;
  if (e.at() == stage::local) {
    for (auto& each : e.shares) {
      if (with_lost_worker(each)) {
        quarantine_.add(e, writes, {}, {&each.runner, 1});
        attempts_.withdraw(e, each);
      }
    }
    return;
  }
  // On the host, making an arena takes longer than a worker's exit.
  if (!memory_.can_renew_scratch(e, !hardware_.on_host()))
    return;
  std::vector<worker_id> holders;
  for (auto& each : e.shares) {
    if (each.state == share::phase::sent) {
      holders.push_back(each.runner);
      attempts_.withdraw(e, each);
    }
  }
  quarantine_.add(e, writes, e.comm(), holders);
  memory_.renew_scratch(e);
}

void replayer::release(const std::vector<quarantine::held_back>& released) {
  for (const auto& held : released) {
    for (const auto& block : held.scratch)
      memory_.return_scratch(block);
    for (const auto slot : held.slots)
      memory_.free_allocation(slot);
    for (const auto writer : held.writers)
      dependencies_.unblock(writer);
    std::set<std::uint64_t> serials;
    for (const auto ref : held.entries) {
      serials.insert(ref.serial);
      if (auto* e = entries_.find(ref))
        attempts_.note_fenced(*e);
    }
    recorder_.note_fenced(serials);
  }
}

void replayer::resume(entry& e) {
  if (e.is_program()) {
    if (e.at() == stage::computing || e.at() == stage::fencing)
      responses_.advance_program(e);
    else if (e.at() == stage::held && e.job.program->shrinks)
      shrinking_.shrink(e);
    return;
  }
  if (e.answered() && !e.committed())
    return;
  try_quarantine(e);
  if (suspects_.awaits_turn(e))
    return;
  if (e.at() == stage::local) {
    for (std::uint32_t member = 0; member < e.shares.size(); ++member) {
      if (e.shares[member].state == share::phase::unsent)
        execution_.send_local(e, member);
    }
  } else if (e.at() == stage::fencing && e.attempts.outstanding() == 0 && !shrinking_.shrink(e)) {
    teams_.enqueue(e);
  }
}

void replayer::resume_launched() {
  for (auto* e : attempts_.all_launched()) {
    if (e->at() == stage::local || e->at() == stage::computing || e->at() == stage::fencing)
      resume(*e);
  }
}

void replayer::check_invariants(entry_list open) const {
  for (const auto* e : open) {
    const bool fencing = e->at() == stage::fencing;
    if (e->attempts.outstanding() == 0) {
      ensure(!fencing || suspects_.awaits_turn(*e), "an entry goes on when its fence has closed");
      continue;
    }
    for (const auto& each : e->shares) {
      if (each.state != share::phase::sent)
        continue;
      if (workers_.is_live(each.runner))
        ensure(!fencing || fences_.expects_drain(each.runner, e->comm()),
               "a live worker keeps a share that was cut off only until it has drained");
      else
        ensure(e->at() != stage::running && fences_.expects_exit(each.runner),
               "a lost worker keeps a share only until it has exited");
    }
  }
}

} // namespace regroup::runtime
