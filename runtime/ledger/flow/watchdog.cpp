#include "runtime/ledger/flow/watchdog.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace regroup::runtime {

/// Returns the oldest attempt at a team's collectives that is with a worker and that `counts`. On a
/// stream, all later ones on that rank wait behind it.
template <class F>
std::uint64_t watchdog::oldest_attempt(team_id team, F counts) const {
  auto oldest = std::numeric_limits<std::uint64_t>::max();
  for (const auto index : attempts_.launched_indices(team)) {
    const auto& e = entries_[index];
    if (e.at() != stage::running && e.at() != stage::fencing)
      continue;
    for (const auto& each : e.shares) {
      if (each.state == share::phase::sent && counts(e, each.runner))
        oldest = std::min(oldest, each.attempt);
    }
  }
  return oldest;
}

/// Returns the oldest attempt that these workers run, on any communicator but one.
std::uint64_t watchdog::oldest_running(std::span<const worker_id> workers, comm_id except) const {
  const std::set wanted(workers.begin(), workers.end());
  const auto counts = [&](const entry& e, worker_id on) {
    return e.at() == stage::running && e.comm() != except && wanted.contains(on);
  };
  auto oldest = std::numeric_limits<std::uint64_t>::max();
  for (team_id id = 0; id < teams_.size(); ++id)
    oldest = std::min(oldest, oldest_attempt(id, counts));
  return oldest;
}

void watchdog::check_rank(rank_id id) {
  for (const auto worker : workers_.live(id))
    check_worker(worker);
}

void watchdog::check_worker(worker_id worker) {
  const auto kill = [&](std::string_view missed, duration limit, blame whom) {
    faults_.kill_worker(
        worker, {fmt::format("{} ({:g} s)", missed, seconds(limit)), fault_reason::stuck, whom});
  };
  // A stream cannot drain past another team's earlier work, for which that team's `run_limit`
  // holds.
  if (fences_.any_drain_due(worker))
    fences_.extend_drains_behind(worker, oldest_running({&worker, 1}, {}));
  if (fences_.misses_drain(worker))
    kill("it did not drain its work within fence_grace", settings_.fence_grace, blame::nobody);
  else if (fences_.misses_close(worker))
    kill("it did not close a communicator within start_limit", settings_.start_limit,
         blame::nobody);
  else if (workers_.stalled(worker))
    kill("it made no progress for run_limit", settings_.run_limit,
         workers_.work_of(worker).user_shares != 0 ? blame::request : blame::worker);
  else if (workers_.may_leave(worker) && has_finished(worker))
    faults_.kill_worker(worker, {"it was retired", fault_reason::requested, blame::nobody});
}

/// A member that has done its part of a collective may still hold what the others have yet to read.
bool watchdog::has_finished(worker_id worker) const {
  return workers_.work_of(worker).shares == 0 && !fences_.expects_drain(worker) &&
         teams_.communicators_with([&](worker_id each) { return each == worker; }).empty();
}

void watchdog::check_team(team_id id) {
  if (const auto& team = teams_[id]; teams_.connect_overdue(id))
    faults_.communicator_failed(
        team.comm.id, team.awaited.size() == 1 ? team.awaited.front() : no_rank,
        fmt::format("not connected within start_limit ({:g} s)", seconds(settings_.start_limit)));
  for (const auto comm : teams_.communicators_of(id)) {
    if (teams_.find(comm) != nullptr && teams_.stalled(comm))
      check_progress(comm);
  }
}

/// Which member is to blame for a stall cannot be seen from here. Giving up the communicator shows
/// it: those that were only waiting drain, and one that does not is killed.
void watchdog::check_progress(comm_id comm) {
  const auto oldest =
      oldest_attempt(comm.team, [&](const entry& e, worker_id) { return e.comm() == comm; });
  // Work that has been cut off is no excuse, since its fence may be waiting for this communicator.
  if (teams_.excuse_stall(comm, oldest_running(teams_.find(comm)->workers, comm) < oldest))
    return;
  for (auto* e : attempts_.launched(comm.team)) {
    if (e->at() == stage::running && e->comm() == comm && e->is_program())
      program_runner::note_overrun(*e);
  }
  faults_.communicator_failed(
      comm, no_rank,
      fmt::format("no collective finished for run_limit ({:g} s)", seconds(settings_.run_limit)));
}

void watchdog::postpone_limits(duration span) {
  workers_.postpone_limits(span);
  fences_.postpone_limits(span);
  teams_.postpone_limits(span);
}

} // namespace regroup::runtime
