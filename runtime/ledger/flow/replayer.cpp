#include "runtime/ledger/flow/replayer.hpp"

namespace regroup::runtime {

void replayer::on_drained(rank_id id, comm_id comm) {
  if (!fences_.note_drained(id, comm))
    return;
  for (auto* e : attempts_.launched(comm.team)) {
    if (e->at() != stage::fencing || e->epoch != comm.epoch)
      continue;
    // Once the last share is fenced, the entry may have shrunk or retired.
    for (std::size_t member = 0; e->attempts.outstanding() != 0 && member < e->shares.size();
         ++member) {
      if (e->shares[member].held_by(id, workers_[id].generation))
        close_fence(*e, e->shares[member]);
    }
  }
}

void replayer::on_exited(rank_id id, generation_id generation, const exit_cause& end) {
  for (auto* e : attempts_.all_launched()) {
    for (std::uint32_t member = 0; e->attempts.outstanding() != 0 && member < e->shares.size();
         ++member) {
      if (!e->shares[member].held_by(id, generation))
        continue;
      if (e->is_program())
        program_runner::note_exit(*e, member, end);
      close_fence(*e, e->shares[member]);
    }
  }
}

/// The worker that was sent this share can no longer write for it.
void replayer::close_fence(entry& e, share& which) {
  attempts_.note_fenced(e, which);
  if (e.answered() && !e.committed() && e.attempts.outstanding() == 0 && !e.is_program())
    retirement_.retire(e);
  else
    resume(e);
}

void replayer::resume(entry& e) {
  if (e.is_program()) {
    if (e.at() == stage::computing || e.at() == stage::fencing)
      responses_.advance_program(e);
    return;
  }
  if ((e.answered() && !e.committed()) || suspects_.awaits_turn(e))
    return;
  if (e.at() == stage::local) {
    for (std::uint32_t member = 0; member < e.shares.size(); ++member) {
      if (e.shares[member].state == share::phase::unsent)
        execution_.send_local(e, member);
    }
  } else if (e.at() == stage::fencing && e.attempts.outstanding() == 0 &&
             !(e.may_shrink && shrinking_.shrink(e))) {
    teams_.enqueue(e);
  }
}

void replayer::resume_unsent() {
  for (auto* e : attempts_.all_launched()) {
    if (e->at() == stage::local || e->at() == stage::computing)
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
      if (workers_.is_current(each.runner, each.generation))
        ensure(!fencing || fences_.expects_drain(each.runner, {e->job.team, e->epoch}),
               "a live worker keeps a share that was cut off only until it has drained");
      else
        ensure(e->at() != stage::running && fences_.expects_exit(each.runner, each.generation),
               "a lost worker keeps a share only until it has exited");
    }
  }
}

} // namespace regroup::runtime
