// Workers come and go, and time passes. These paths are rare, so they may scan all entries.

#include "runtime/base/names.hpp"
#include "runtime/ledger/ledger.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace regroup::runtime {

void ledger::worker_ready(rank_id rank, generation_id generation) {
  lose(rank);
  auto& state = record(rank);
  state.state = rank_record::phase::up;
  state.generation = generation;
  for (const auto kind : {memory_kind::device, memory_kind::host}) {
    for (const auto& [arena, bytes] : state.heap_of(kind).arenas())
      commands_.send(rank, map_arena{arena, bytes, kind}, {});
  }
  for (auto& e : entries_) {
    for (std::uint32_t member = 0; e.at == stage::local && member < e.shares.size(); ++member) {
      if (e.shares[member].state == share::phase::unsent && runner_for(e, member) == rank)
        send_local(e, member);
    }
  }
  ranks_to_serve_.push_back(rank);
  for (team_id id = 0; id < teams_.size(); ++id) {
    if (auto& team = teams_[id]; std::ranges::count(team.ranks, rank) != 0) {
      if (!state.missed_fence) {
        team.strikes = 0;
        team.dormant = false;
      }
      teams_to_serve_.push_back(id);
    }
  }
  state.missed_fence = false;
  settle();
}

void ledger::worker_lost(rank_id rank, generation_id generation) {
  if (record(rank).generation == generation)
    lose(rank);
  settle();
}

void ledger::worker_exited(rank_id rank, generation_id generation) {
  if (record(rank).generation == generation)
    lose(rank);
  if (const auto held = record(rank).borrowed_by_lost.extract(generation)) {
    for (const auto& [arena, owner] : held.mapped())
      ranks_to_serve_.push_back(owner);
  }
  for (auto& e : entries_) {
    for (std::uint32_t member = 0; e.outstanding != 0 && member < e.shares.size(); ++member) {
      const auto& piece = e.shares[member];
      if (piece.state == share::phase::sent && piece.runner == rank &&
          piece.generation == generation)
        fence_share(e, member);
    }
  }
  settle();
}

void ledger::rank_down(rank_id rank, std::string cause) {
  lose(rank);
  record(rank).state = rank_record::phase::down;
  record(rank).down_cause = std::move(cause);
  for (const auto& [deadline, index] : deadlines_) {
    const auto& e = entries_[index];
    const auto needs_it = [&](const share& piece) {
      return piece.rank == rank && (!e.committed || piece.state != share::phase::done);
    };
    const auto is_down = [&](rank_id id) { return record(id).state == rank_record::phase::down; };
    if (e.committed && is_direct(e) ? std::ranges::all_of(e.job.ranks, is_down)
                                    : std::ranges::any_of(e.shares, needs_it))
      doomed_.emplace_back(e.ref(), failure{errc::rank_down, rank, record(rank).down_cause});
  }
  settle();
}

void ledger::rank_revived(rank_id rank) {
  if (record(rank).state == rank_record::phase::down)
    record(rank).state = rank_record::phase::starting;
}

void ledger::lose(rank_id id) {
  auto& rank = record(id);
  if (!rank.up())
    return;
  rank.state = rank_record::phase::starting;
  rank.local = {};
  rank.debts.clear();
  rank.growing = {};
  rank.borrowed_until = 0;
  rank.borrowed_by_lost[rank.generation] = std::exchange(rank.borrowed, {});
  for (team_id team = 0; team < teams_.size(); ++team) {
    if (std::ranges::count(teams_[team].ranks, id) != 0)
      break_team(team, id, "its worker died");
  }
}

void ledger::kill(rank_id id, std::string cause, blame whom) {
  commands_.kill(id, std::move(cause), whom);
  lose(id);
}

/// The worker that was sent this share can no longer write for it.
void ledger::fence_share(entry& e, std::uint32_t member) {
  e.shares[member].state = share::phase::unsent;
  --e.outstanding;
  if (e.answered && !e.committed) {
    if (e.outstanding == 0)
      retire(e);
  } else if (e.at == stage::local) {
    send_local(e, member);
  } else if (e.outstanding == 0) {
    e.at = stage::queued;
    window_of(e).queue.push_front(e.index);
    serve_later(e);
  }
}

void ledger::advance(time_point now) {
  now_ = now;
  if (now < wakeup_)
    return;
  wakeup_ = never;
  // All that has expired fails before anything is settled, so none of it can start.
  while (!deadlines_.empty() && due(deadlines_.begin()->first))
    expire(entries_[deadlines_.begin()->second]);
  for (rank_id id = 0; id < settings_.ranks; ++id)
    check_worker(id);
  for (team_id id = 0; id < teams_.size(); ++id)
    check_team(id);
  settle();
}

bool ledger::due(time_point when) {
  if (when > now_)
    wake_at(when);
  return when <= now_;
}

/// Fails `e` for its deadline, naming what it was waiting for.
void ledger::expire(entry& e) {
  if (const auto absent = absentees(e); !absent.empty()) {
    fail(e, {errc::deadline_exceeded, absent.front(),
             fmt::format("the deadline passed before {} joined {}", list_ranks(absent),
                         quote(e.join_name))});
    return;
  }
  const auto missing =
      std::ranges::find_if(e.job.ranks, [&](rank_id id) { return !record(id).up(); });
  auto rank = missing == e.job.ranks.end() ? no_rank : *missing;
  std::string_view state = "while the rank had no worker";
  if (rank == no_rank) {
    switch (e.at) {
    case stage::unused:
    case stage::waiting:
      state = e.blockers == 0 ? "before the request arrived" : "behind earlier requests";
      break;
    case stage::placing: state = "while waiting for memory"; break;
    case stage::queued:
      state = e.job.collective() ? "while waiting for the communicator" : "behind other transfers";
      break;
    case stage::fencing: state = "while an attempt that was cut off drained"; break;
    case stage::running:
    case stage::local: state = "in flight"; break;
    }
    // Of several ranks that have not finished, some only wait for the slow one.
    if (e.outstanding == 1)
      rank = std::ranges::find(e.shares, share::phase::sent, &share::state)->runner;
  }
  fail(e, {errc::deadline_exceeded, rank, fmt::format("the deadline passed {}", state)});
}

void ledger::check_worker(rank_id id) {
  auto& rank = record(id);
  // A stream cannot drain past another team's earlier work, for which that team's `run_limit`
  // holds.
  const auto live = [&](const entry& e, rank_id on) { return on == id && e.at == stage::running; };
  for (auto& debt : rank.debts) {
    if (debt.due <= now_ && oldest_attempt(live) <= debt.attempt)
      debt.due = later(now_, settings_.fence_grace);
  }
  std::ranges::sort(rank.debts, {}, &fence_debt::due);
  if (!rank.debts.empty() && due(rank.debts.front().due)) {
    rank.missed_fence = true;
    kill(id,
         fmt::format("it did not drain its work within fence_grace ({:g} s)",
                     seconds(settings_.fence_grace)),
         blame::nobody);
  } else if (rank.local.open != 0 && due(later(rank.local.last_progress, settings_.run_limit))) {
    kill(id,
         fmt::format("it made no progress for run_limit ({:g} s)", seconds(settings_.run_limit)),
         blame::worker);
  }
}

} // namespace regroup::runtime
