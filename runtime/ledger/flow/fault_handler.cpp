#include "runtime/ledger/flow/fault_handler.hpp"

#include <algorithm>

namespace regroup::runtime {
namespace {

/// An entry that has committed can then neither be finished nor undone, so its outputs are lost.
void abandon_if_committed(entry& e) {
  if (e.committed())
    e.commit = commit_state::abandoned;
}

} // namespace

void fault_handler::on_instruction_failed(worker_id worker, const instruction_failed& news,
                                          std::string_view cause) {
  const auto id = worker.rank;
  auto* e = attempts_.holder_of(worker, news.ticket);
  if (e == nullptr)
    return;
  if (auto& own = e->shares[news.ticket.member]; own.gate == gate_state::closed) {
    programs_.take_back_unbegun(*e, own);
    responses_.advance_program(*e);
  } else if (e->at() == stage::running && hardware_.engine().runs_segments) {
    // The worker lacks a peer's memory, and reports as usual once the earlier segments have run.
    failure why{errc::out_of_memory, id, std::string{cause}};
    if (e->is_program())
      program_runner::interrupt(*e, interruption::error, std::move(why));
    else
      responses_.fail(*e, std::move(why));
  } else if (e->is_program() && e->job.program->pass == program::pass_kind::running) {
    program_runner::note_step_failed(*e, id, news, cause);
    // On a communicator, the other ranks would wait for what this one has not launched.
    if (e->at() == stage::running)
      cut_off(e->comm(), id, "a step of another request failed");
    else if (news.stuck != 0)
      kill_worker(worker, {"a call failed, and left its process group waiting",
                           fault_reason::requested, blame::nobody});
    else
      execution_.on_finished(worker, {news.ticket});
  }
}

/// Gives up a communicator, and cuts off what runs on it.
void fault_handler::cut_off(comm_id comm, rank_id culprit, const std::string& cause) {
  for (auto* e : attempts_.launched(comm.team)) {
    if (e->comm() == comm)
      gates_.settle_commit(*e);
  }
  teams_.give_up(comm, attempts_.last_attempt());
  const auto overwrites_input = [](const member_io& used) { return used.in_place && !used.staged; };
  for (auto* e : attempts_.launched(comm.team)) {
    if (e->at() != stage::running || e->comm() != comm)
      continue;
    e->move_to(stage::fencing);
    if (e->is_program())
      program_runner::interrupt(
          *e, interruption::cut_off,
          {errc::interrupted, culprit, "its communicator was given up because " + cause});
    else if (std::ranges::any_of(e->job.io, overwrites_input))
      responses_.fail(
          *e, {errc::interrupted, culprit, cause + ", and the request had waived all_or_nothing"});
  }
}

void fault_handler::communicator_failed(comm_id comm, rank_id reporter, const std::string& cause,
                                        shortage lacks) {
  const auto id = comm.team;
  const bool present = teams_.is_present(comm);
  teams_.announce_failure(id, reporter, cause);
  cut_off(comm, reporter, cause);
  const auto why = present ? teams_.count_failure(id, reporter, cause, lacks) : std::nullopt;
  if (!why)
    return;
  for (const auto& among : {attempts_.launched(id), entries_.in_queue(teams_[id].work.queue)}) {
    for (auto* e : among) {
      if (e->at() == stage::queued || e->at() == stage::fencing)
        responses_.fail(*e, *why);
    }
  }
  if (teams_.decide_to_replace_workers(id)) {
    for (const auto rank : teams_[id].ranks)
      kill_worker(workers_.current(rank),
                  {"its team had " + why->cause, fault_reason::communicator, blame::nobody});
  }
}

void fault_handler::worker_ready(worker_id worker, generation_id standby) {
  const auto id = worker.rank;
  if (workers_[id].up()) {
    const auto old = workers_.current(id);
    for (const auto comm : teams_.communicators_with([&](worker_id each) { return each == old; }))
      teams_.wind_down(comm);
    arenas_.worker_leaves(id);
    workers_.retire(id);
  }
  workers_.set_up(id, worker.generation);
  standby_.worker_ready(worker, standby);
  arenas_.worker_ready(id);
  replays_.resume_launched();
  programs_.serve_all_later();
  todo_.serve_rank_later(id);
  // If the last worker was killed for not draining, its death explains no failure before that.
  teams_.worker_ready(id, !fences_.take_missed_drain(id));
}

/// Segments need only the workers that run them, since memory belongs to no worker.
bool fault_handler::needs_worker(comm_id comm, worker_id worker) {
  const auto held = [&](const share& each) { return each.held_by(worker); };
  return !hardware_.engine().runs_segments ||
         std::ranges::any_of(attempts_.launched_indices(comm.team), [&](std::uint32_t index) {
           const auto& e = entries_[index];
           return e.at() == stage::running && e.comm() == comm &&
                  std::ranges::any_of(e.shares, held);
         });
}

void fault_handler::lose_worker(worker_id worker, fault_reason reason) {
  standby_.lose(worker);
  if (!workers_.is_live(worker))
    return;
  const auto user_shares = workers_.work_of(worker).user_shares;
  if (workers_.is_current(worker))
    arenas_.worker_leaves(worker.rank);
  workers_.set_lost(worker);
  fences_.expect_exit(worker);
  for (const auto comm : teams_.communicators_with([&](worker_id each) { return each == worker; }))
    needs_worker(comm, worker) ? cut_off(comm, worker.rank, "its worker died")
                               : teams_.wind_down(comm);
  const bool charges = reason == fault_reason::died || reason == fault_reason::stuck ||
                       reason == fault_reason::garbled;
  for (auto* e : attempts_.all_launched()) {
    const auto own =
        std::ranges::find_if(e->shares, [&](const share& each) { return each.held_by(worker); });
    if (own == e->shares.end())
      continue;
    todo_.resume_later(e->ref());
    if (charges)
      charge_death(*e, *own, user_shares);
  }
}

void fault_handler::kill_worker(worker_id worker, exit_cause why) {
  const auto reason = why.reason;
  commands_.kill(worker, std::move(why));
  lose_worker(worker, reason);
}

/// The share's worker has died or got stuck, which any request that it held may have caused.
void fault_handler::charge_death(entry& e, share& held, std::uint32_t user_shares) {
  if ((e.answered() && !e.committed()) || !attempt_tracker::note_worker_death(e, held, user_shares))
    return;
  if (e.is_program()) // `program_runner` decides once the attempt is fenced.
    return;
  // An entry that is answered has been promised to take effect, so it is never given up.
  if (attempts_.out_of_replays(e) && !e.answered()) {
    abandon_if_committed(e);
    responses_.fail(e, attempts_.poisoned(e, held.runner.rank));
  } else if (e.attempts.fatal() >= suspect_after &&
             (!e.answered() || !workers_.check_not_down(e.job.ranks))) {
    suspects_.add(e);
  }
}

void fault_handler::worker_exited(worker_id worker, const exit_cause& end) {
  lose_worker(worker, end.reason);
  if (fences_.note_exit(worker)) {
    arenas_.worker_exited(worker.rank, worker.generation);
    teams_.note_release();
  }
  replays_.on_exited(worker, end);
}

/// Nothing runs with a rank that is down, not even what could finish without its worker.
void fault_handler::lose_workers_of(rank_id id, fault_reason reason) {
  for (const auto worker : workers_.live(id)) {
    if (workers_.is_current(worker) || reason == fault_reason::node_lost)
      lose_worker(worker, reason);
    else
      kill_worker(worker, {"its rank is down", fault_reason::requested, blame::nobody});
  }
  for (const auto comm : teams_.communicators_with([&](worker_id each) { return each.rank == id; }))
    cut_off(comm, id, "its rank is down");
  standby_.rank_down(id);
}

/// A program begins again when it shrinks, which it may not if it has run and cannot be replayed.
bool fault_handler::can_shrink(const entry& e) const {
  if (e.committed() || (e.is_program() && e.job.program->wrote && !e.job.program->replayable))
    return false;
  return workers_.can_shrink(e.job, e.may_shrink);
}

/// Returns whether the entry cannot go on as it is, now that this rank is down.
bool fault_handler::needs_rank(const entry& e, rank_id id) const {
  if (e.committed() && hardware_.any_member_runs(e.job))
    return std::ranges::all_of(e.job.ranks, [&](rank_id each) { return workers_[each].down(); });
  return std::ranges::any_of(e.shares, [&](const share& each) {
    return each.rank == id && (!e.committed() || each.state != share::phase::done);
  });
}

void fault_handler::rank_down(rank_id id, std::string cause) {
  lose_workers_of(id, fault_reason::died);
  workers_.set_down(id, std::move(cause));
  teams_.destroy_survivor_teams();
  // An answered suspect may now wait for this rank, and must not hold up the others.
  suspects_.remove_answered();
  std::vector<entry*> shrinkable;
  for (const auto& open : requesters_.deadlines().in_order()) {
    auto& e = entries_[open.entry];
    if (!needs_rank(e, id))
      continue;
    if (!can_shrink(e)) {
      todo_.fail_later(e.ref(), workers_.down_failure(id));
    } else if (e.gathers()) {
      // The rank stays out even if it comes back, since what it was to read may have been left out.
      std::ranges::find(e.shares, id, &share::rank)->absent = true;
    } else if (e.is_program() && e.attempts.outstanding() != 0) {
      std::ranges::find(e.shares, id, &share::rank)->absent = true;
      program_runner::shrink_later(e);
    } else if (e.at() != stage::fencing) { // An entry that is fencing shrinks when that is over.
      shrinkable.push_back(&e);
    }
  }
  for (auto* e : shrinkable) {
    if (shrinking_.shrink(*e) && e->at() == stage::waiting && !e->dependencies.blocked())
      todo_.start_later(e->index);
  }
  waiters_.release_spare_waiters(id);
}

bool fault_handler::revive_rank(rank_id id) {
  if (!workers_[id].down())
    return false;
  workers_.set_revived(id);
  teams_.destroy_survivor_teams();
  return true;
}

void fault_handler::lose_memory(std::span<const rank_id> ranks, const std::string& cause) {
  for (const auto id : ranks) {
    workers_.set_memory_lost(id, entries_.last_serial());
    arenas_.memory_lost(id);
    lose_workers_of(id, fault_reason::node_lost);
    workers_.set_down(id, cause);
  }
  for (auto* e : attempts_.all_launched()) {
    for (auto& each : e->shares) {
      if (!workers_.memory_lost(*e, each))
        continue;
      // The entry shrinks when its fence has closed, even if the rank is back by then.
      each.absent |= e->at() == stage::fencing;
      if (e->job.is_transfer())
        abandon_if_committed(*e);
    }
  }
}

void fault_handler::drop_lost_shares() {
  for (auto* e : attempts_.all_launched()) {
    if (e->answered() && (e->at() == stage::local || e->at() == stage::computing))
      drop_lost_shares(*e);
  }
}

void fault_handler::drop_lost_shares(entry& e) {
  if (e.abandoned()) {
    if (e.attempts.outstanding() == 0)
      retirement_.retire(e);
    return;
  }
  const auto unfinished = e.unfinished;
  for (auto& each : e.shares) {
    if (each.state == share::phase::unsent && workers_.memory_lost(e, each)) {
      each.state = share::phase::done;
      --e.unfinished;
    }
  }
  if (e.unfinished == unfinished)
    return;
  if (e.is_program())
    retirement_.wind_down_program(e);
  else
    e.unfinished == 0 ? retirement_.retire(e) : retirement_.release_finished_shares(e);
}

} // namespace regroup::runtime
