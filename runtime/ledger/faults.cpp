// Workers come and go, and time passes. A worker's end looks only at what has been launched, and a
// rank's at all that is open.

#include "runtime/base/names.hpp"
#include "runtime/ledger/ledger.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace regroup::runtime {

/// This is a copy, so its entries may leave the line while it is gone through.
std::vector<entry*> ledger::entries_in(const line& which) {
  std::vector<entry*> all;
  for (const auto& each : which)
    all.push_back(&entries_[each.entry]);
  return all;
}

/// The oldest comes first.
std::vector<entry*> ledger::entries_in(std::span<const std::uint32_t> launched) {
  std::vector<entry*> all(launched.size());
  std::ranges::transform(launched, all.begin(),
                         [&](std::uint32_t index) { return &entries_[index]; });
  std::ranges::sort(all, {}, &entry::serial);
  return all;
}

std::vector<entry*> ledger::all_launched() {
  auto all = entries_in(launched_locally_);
  for (const auto& team : teams_)
    std::ranges::copy(entries_in(team.launched), std::back_inserter(all));
  return all;
}

void ledger::worker_ready(rank_id rank, generation_id generation) {
  lose(rank, fault_reason::requested);
  auto& state = record(rank);
  rank_revived(rank);
  state.state = rank_record::phase::up;
  state.generation = generation;
  arenas_made_ += std::exchange(state.bare, false) ? 1U : 0U;
  for (const auto kind : {memory_kind::device, memory_kind::host}) {
    for (const auto& [arena, bytes] : state.heap_of(kind).arenas())
      commands_.send(rank, map_arena{arena, bytes, kind}, {});
  }
  for (auto* e : all_launched()) {
    if (e->at == stage::local || e->at == stage::computing)
      resume(*e);
  }
  serve_programs_later();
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

void ledger::worker_lost(rank_id rank, generation_id generation, fault_reason reason) {
  if (record(rank).generation == generation)
    lose(rank, reason);
  settle();
}

void ledger::worker_exited(rank_id rank, generation_id generation, const epitaph& end) {
  if (record(rank).generation == generation)
    lose(rank, end.reason);
  if (const auto held = record(rank).borrowed_by_lost.extract(generation)) {
    for (const auto& [arena, owner] : held.mapped())
      ranks_to_serve_.push_back(owner);
    note_release();
  }
  for (auto* launched : all_launched()) {
    auto& e = *launched;
    for (std::uint32_t member = 0; e.outstanding != 0 && member < e.shares.size(); ++member) {
      const auto& piece = e.shares[member];
      if (piece.state != share::phase::sent || piece.runner != rank ||
          piece.generation != generation)
        continue;
      if (e.job.program)
        note_death(e, piece, end);
      fence_share(e, member);
    }
  }
  settle();
}

void ledger::rank_down(rank_id rank, std::string cause) {
  lose(rank, fault_reason::died);
  ranks_down_ += record(rank).down() ? 0 : 1;
  record(rank).state = rank_record::phase::down;
  record(rank).down_cause = std::move(cause);
  dissolve_remnants();
  for (auto* e : entries_in(suspects_)) {
    if (e->answered) // it may now wait for this rank
      clear_suspect(*e);
  }
  std::vector<entry_ref> shrinkable;
  for (const auto& open : deadlines_.in_order()) {
    auto& e = entries_[open.entry];
    const auto needs_it = [&](const share& piece) {
      return piece.rank == rank && (!e.committed || piece.state != share::phase::done);
    };
    const auto is_down = [&](rank_id id) { return record(id).down(); };
    if (e.committed && is_direct(e) ? !std::ranges::all_of(e.job.ranks, is_down)
                                    : std::ranges::none_of(e.shares, needs_it))
      continue;
    if (e.committed || !e.may_shrink || !can_shrink(e.job))
      doomed_.emplace_back(e.ref(), failure{errc::rank_down, rank, record(rank).down_cause});
    else if (e.round != 0) // even if it comes back: what it was to read may have been left out
      std::ranges::find(e.shares, rank, &share::rank)->absent = true;
    else if (e.at != stage::fencing) // which shrinks when its fence has closed
      shrinkable.push_back(e.ref());
  }
  for (const auto ref : shrinkable) {
    auto& e = entries_[ref.index];
    if (shrink(e) && e.at == stage::waiting && e.blockers == 0)
      ready_.push_back(e.index);
  }
  stop_awaiting_spares(rank);
  settle();
  if (shrinking())
    excuse_from_rounds(rank);
}

void ledger::rank_revived(rank_id rank) {
  if (!record(rank).down())
    return;
  record(rank).state = rank_record::phase::starting;
  --ranks_down_;
  dissolve_remnants();
  settle();
}

void ledger::lose(rank_id id, fault_reason reason) {
  auto& rank = record(id);
  if (!rank.up())
    return;
  rank.state = rank_record::phase::starting;
  rank.local = {};
  rank.lanes = {};
  rank.load.remove(now_, rank.load.held());
  rank.debts.clear();
  rank.closings.clear();
  rank.growing = {};
  rank.borrowed_until = 0;
  rank.borrowed_by_lost[rank.generation] = std::exchange(rank.borrowed, {});
  for (team_id team = 0; team < teams_.size(); ++team) {
    if (std::ranges::count(teams_[team].ranks, id) != 0)
      break_team(team, id, "its worker died");
  }
  if (reason == fault_reason::died || reason == fault_reason::stuck ||
      reason == fault_reason::garbled)
    count_casualty(id);
  rank.user_shares = 0;
}

void ledger::advance(time_point now) {
  now_ = now;
  if (now < wakeup_)
    return;
  wakeup_ = never;
  // All that has expired fails before anything is settled, so none of it can start.
  while (!deadlines_.empty() && due(deadlines_.front().when))
    expire(entries_[deadlines_.front().entry]);
  for (rank_id id = 0; id < settings_.ranks; ++id) {
    check_worker(id);
    sweep_arenas(id);
  }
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
      state = e.awaits_spares && e.blockers != 0 ? "while waiting for spares" : state;
      break;
    case stage::placing: state = "while waiting for memory"; break;
    case stage::queued:
      state = e.job.collective() ? "while waiting for the communicator" : "behind other transfers";
      break;
    case stage::fencing: state = "while an attempt that was cut off drained"; break;
    case stage::held: state = "behind other kernels and tasks"; break;
    case stage::leased: state = "while the service reached the memory"; break;
    case stage::computing:
    case stage::running:
    case stage::local: state = "in flight"; break;
    }
    // Of several ranks that have not finished, some only wait for the slow one.
    if (e.outstanding == 1)
      rank = std::ranges::find(e.shares, share::phase::sent, &share::state)->runner;
  }
  fail(e, {errc::deadline_exceeded, rank, fmt::format("the deadline passed {}", state)});
}

} // namespace regroup::runtime
