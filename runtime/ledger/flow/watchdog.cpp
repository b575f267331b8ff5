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

/// Returns the oldest attempt that runs on `ranks` and has not been cut off, in all teams but one.
std::uint64_t watchdog::oldest_running(std::span<const rank_id> ranks, team_id except) const {
  std::vector<bool> wanted(static_cast<std::size_t>(workers_.size()));
  for (const auto id : ranks)
    wanted[static_cast<std::size_t>(id)] = true;
  const auto counts = [&](const entry& e, rank_id on) {
    return e.at() == stage::running && wanted[static_cast<std::size_t>(on)];
  };
  auto oldest = std::numeric_limits<std::uint64_t>::max();
  for (team_id id = 0; id < teams_.size(); ++id) {
    if (id != except)
      oldest = std::min(oldest, oldest_attempt(id, counts));
  }
  return oldest;
}

void watchdog::check_worker(rank_id id) {
  const auto kill = [&](std::string_view missed, duration limit, blame whom) {
    faults_.kill_worker(
        id, {fmt::format("{} ({:g} s)", missed, seconds(limit)), fault_reason::stuck, whom});
  };
  // A stream cannot drain past another team's earlier work, for which that team's `run_limit`
  // holds.
  if (fences_.any_drain_due(id))
    fences_.extend_drains_behind(id, oldest_running({&id, 1}, none));
  if (fences_.misses_drain(id))
    kill("it did not drain its work within fence_grace", settings_.fence_grace, blame::nobody);
  else if (fences_.misses_close(id))
    kill("it did not close a communicator within start_limit", settings_.start_limit,
         blame::nobody);
  else if (workers_.stalled(id))
    kill("it made no progress for run_limit", settings_.run_limit,
         workers_[id].user_shares != 0 ? blame::request : blame::worker);
}

/// Which member is to blame for a stall cannot be seen from here. Giving up the communicator shows
/// it: those that were only waiting drain, and one that does not is killed.
void watchdog::check_team(team_id id) {
  const auto& team = teams_[id];
  if (teams_.connect_overdue(id)) {
    faults_.communicator_failed(
        id, team.awaited.size() == 1 ? team.awaited.front() : no_rank,
        fmt::format("not connected within start_limit ({:g} s)", seconds(settings_.start_limit)));
    return;
  }
  if (!teams_.stalled(id))
    return;
  const auto oldest = oldest_attempt(id, [](const entry&, rank_id) { return true; });
  // Work that has been cut off is no excuse, since its fence may be waiting for this team.
  if (teams_.excuse_stall(id, oldest_running(team.ranks, id) < oldest))
    return;
  for (auto* e : attempts_.launched(id)) {
    if (e->at() == stage::running && e->is_program())
      program_runner::note_overrun(*e);
  }
  faults_.communicator_failed(
      id, no_rank,
      fmt::format("no collective finished for run_limit ({:g} s)", seconds(settings_.run_limit)));
}

void watchdog::postpone_limits(duration span) {
  workers_.postpone_limits(span);
  fences_.postpone_limits(span);
  teams_.postpone_limits(span);
}

} // namespace regroup::runtime
