// Tells a worker that is stuck from one that is slow, or that only waits for another. A limit
// counts from the last progress, so slow work may take any time.

#include "runtime/ledger/ledger.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace regroup::runtime {

void ledger::excuse(duration held_up) {
  for (auto& rank : ranks_) {
    rank.local.last_progress += held_up;
    for (auto& each : rank.lanes)
      each.last_progress += held_up;
    for (auto* owed : {&rank.debts, &rank.closings}) {
      for (auto& debt : *owed)
        debt.due = later(debt.due, held_up);
    }
  }
  for (auto& team : teams_) {
    team.collectives.last_progress += held_up;
    team.connect_by = later(team.connect_by, held_up);
  }
}

void ledger::kill_stuck(rank_id id, std::string cause, blame whom) {
  commands_.kill(id, {std::move(cause), fault_reason::stuck, whom});
  lose(id, fault_reason::stuck);
}

void ledger::check_worker(rank_id id) {
  auto& rank = record(id);
  // A stream cannot drain past another team's earlier work, for which that team's `run_limit`
  // holds.
  const auto is_due = [&](const fence_debt& debt) { return debt.due <= now_; };
  const auto oldest = std::ranges::any_of(rank.debts, is_due) ? oldest_running({&id, 1}, none) : 0;
  for (auto& debt : rank.debts) {
    if (!is_due(debt) || oldest > debt.attempt)
      continue;
    debt.due = later(now_, settings_.fence_grace);
    // A communicator closes only once it has drained.
    if (const auto closing = std::ranges::find(rank.closings, debt.comm, &fence_debt::comm);
        closing != rank.closings.end())
      closing->due = later(debt.due, settings_.start_limit);
  }
  const auto overdue = [&](const std::vector<fence_debt>& owed) {
    return !owed.empty() && due(std::ranges::min(owed, {}, &fence_debt::due).due);
  };
  const auto stalled = [&](const lane& work) {
    return work.open != 0 && due(later(work.last_progress, settings_.run_limit));
  };
  if (overdue(rank.debts)) {
    rank.missed_fence = true;
    kill_stuck(id,
               fmt::format("it did not drain its work within fence_grace ({:g} s)",
                           seconds(settings_.fence_grace)),
               blame::nobody);
  } else if (overdue(rank.closings)) {
    kill_stuck(id,
               fmt::format("it did not close a communicator within start_limit ({:g} s)",
                           seconds(settings_.start_limit)),
               blame::nobody);
  } else if (stalled(rank.local) || std::ranges::any_of(rank.lanes, stalled)) {
    kill_stuck(
        id, fmt::format("it made no progress for run_limit ({:g} s)", seconds(settings_.run_limit)),
        rank.user_shares != 0 ? blame::request : blame::worker);
  }
}

/// Which member is to blame for a stall cannot be seen from here. Breaking the communicator shows
/// it: those that were only waiting drain, and one that does not is killed.
void ledger::check_team(team_id id) {
  auto& team = teams_[id];
  if (team.state == team_record::phase::connecting && due(team.connect_by)) {
    strike(
        id, team.awaited.size() == 1 ? team.awaited.front() : no_rank,
        fmt::format("not connected within start_limit ({:g} s)", seconds(settings_.start_limit)));
    return;
  }
  if (team.collectives.open == 0 ||
      !due(later(team.collectives.last_progress, settings_.run_limit)))
    return;
  const auto oldest = oldest_attempt(team, [](const entry&, rank_id) { return true; });
  // Work that has been cut off is no excuse, since its fence may be waiting for this team.
  const bool held_up = oldest_running(team.ranks, id) < oldest;
  // The time spent behind another team does not count, and only a check after it shows its end.
  if (std::exchange(team.held_up, held_up) || held_up) {
    team.collectives.last_progress = now_;
    wake_at(later(now_, settings_.run_limit));
  } else {
    for (auto* e : entries_in(team.launched)) {
      if (e->at == stage::running && e->job.program)
        e->job.program->overran = true;
    }
    strike(
        id, no_rank,
        fmt::format("no collective finished for run_limit ({:g} s)", seconds(settings_.run_limit)));
  }
}

/// The oldest share of a team's collectives that is with a worker and that `counts`. On NCCL, all
/// later ones on that rank wait behind it.
std::uint64_t
ledger::oldest_attempt(const team_record& team,
                       const std::function<bool(const entry&, rank_id)>& counts) const {
  auto oldest = std::numeric_limits<std::uint64_t>::max();
  for (const auto index : team.launched) {
    const auto& e = entries_[index];
    if (e.at != stage::running && e.at != stage::fencing)
      continue;
    for (const auto& piece : e.shares) {
      if (piece.state == share::phase::sent && counts(e, piece.runner))
        oldest = std::min(oldest, piece.attempt);
    }
  }
  return oldest;
}

/// The same for what runs on `ranks`, in all teams but one.
std::uint64_t ledger::oldest_running(std::span<const rank_id> ranks, team_id but) const {
  std::vector<bool> wanted(ranks_.size());
  for (const auto id : ranks)
    wanted[static_cast<std::size_t>(id)] = true;
  const auto counts = [&](const entry& e, rank_id on) {
    return e.at == stage::running && wanted[static_cast<std::size_t>(on)];
  };
  auto oldest = std::numeric_limits<std::uint64_t>::max();
  for (team_id id = 0; id < teams_.size(); ++id) {
    if (id != but)
      oldest = std::min(oldest, oldest_attempt(teams_[id], counts));
  }
  return oldest;
}

} // namespace regroup::runtime
