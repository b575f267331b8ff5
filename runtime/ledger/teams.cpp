// Communicators: one per team and epoch, built when all members are up and given up on any fault.

#include "runtime/base/names.hpp"
#include "runtime/ledger/ledger.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace regroup::runtime {
namespace {

constexpr int most_strikes = 3;

} // namespace

void ledger::create_team(const terms& how, std::string_view name, std::span<const rank_id> ranks) {
  const auto known = team_names_.find(name);
  const auto made = std::ranges::count_if(
      teams_, [](const team_record& t) { return !t.ranks.empty() && !t.remnant; });
  auto problem = [&]() -> std::optional<failure> {
    for (auto wrong :
         {check_open(), check_name("name", name), check_rank_list(ranks, settings_.ranks)}) {
      if (wrong)
        return wrong;
    }
    if (known != team_names_.end() && !std::ranges::equal(teams_[known->second].ranks, ranks))
      return failure{errc::already_exists, no_rank,
                     fmt::format("team {} exists, with {}", quote(name),
                                 list_ranks(teams_[known->second].ranks))};
    if (known == team_names_.end() && std::cmp_greater(made, most_teams))
      return failure{errc::overloaded, no_rank,
                     fmt::format("there are {} teams, which is the limit", most_teams)};
    if (due(how.deadline))
      return failure{errc::deadline_exceeded, no_rank,
                     "the deadline passed before the request arrived"};
    return check_ranks(ranks);
  }();
  if (problem) {
    replies_.fail(how.caller, std::move(*problem));
    return;
  }
  if (known == team_names_.end()) {
    const auto id = add_team(name, ranks);
    team_names_.emplace(name, id);
    teams_to_serve_.push_back(id);
  }
  begin_draft(team_names_.find(name)->second);
  auto& e = open_entry(how);
  e.creates_team = true;
  enter(e, how);
}

team_id ledger::add_team(std::string_view name, std::span<const rank_id> ranks) {
  const auto slot =
      std::ranges::find_if(teams_, [](const team_record& t) { return t.ranks.empty(); });
  const auto id = static_cast<team_id>(slot - teams_.begin());
  auto& team = slot == teams_.end() ? teams_.emplace_back() : *slot;
  team.name = name;
  team.ranks.assign(ranks.begin(), ranks.end());
  return id;
}

std::optional<failure> ledger::destroy_team(std::string_view name) {
  team_id id = none;
  if (auto wrong = check_name("name", name))
    return wrong;
  if (auto unknown = find_team(name, id))
    return unknown;
  team_names_.erase(team_names_.find(name));
  abandon_joins(id, {errc::destroyed, no_rank, fmt::format("team {} was destroyed", quote(name))});
  teams_[id].destroyed = true;
  dissolve_remnants(name);
  teams_to_serve_.push_back(id);
  settle();
  return std::nullopt;
}

std::optional<failure> ledger::find_team(std::string_view name, team_id& id) const {
  id = whole_world;
  if (name.empty())
    return std::nullopt;
  const auto known = team_names_.find(name);
  if (known == team_names_.end())
    return failure{errc::not_found, no_rank, fmt::format("there is no team {}", quote(name))};
  id = known->second;
  return std::nullopt;
}

void ledger::serve_team(team_id id) {
  auto& team = teams_[id];
  if (team.destroyed && team.entries == 0) {
    break_team(id, no_rank, {});
    const auto epoch = team.epoch;
    team = {};
    team.epoch = epoch;
  }
  if (team.ranks.empty())
    return;
  const auto can_connect = [&](rank_id member) {
    const auto& each = record(member);
    return each.up() &&
           (!team.awaits_release || (each.closings.empty() && each.borrowed_by_lost.empty()));
  };
  if (team.state == team_record::phase::disconnected &&
      (!team.dormant || !team.work.queue.empty()) && std::ranges::all_of(team.ranks, can_connect))
    connect_team(id);
  if (team.state == team_record::phase::connected)
    launch_queued(team);
}

void ledger::connect_team(team_id id) {
  auto& team = teams_[id];
  team.state = team_record::phase::connecting;
  team.dormant = team.awaits_release = false;
  team.awaited = team.ranks;
  team.connect_by = later(now_, settings_.start_limit);
  wake_at(team.connect_by);
  const comm_id comm{id, ++team.epoch};
  int member = 0;
  for (const auto rank : team.ranks)
    commands_.send(
        rank, connect{comm, member++, static_cast<int>(team.ranks.size()), team.builds != 0}, {});
}

/// Gives up the team's communicator and cuts off what runs on it. The next may connect while the
/// fence round those attempts is still closing.
void ledger::break_team(team_id id, rank_id culprit, const std::string& cause) {
  auto& team = teams_[id];
  if (team.state == team_record::phase::disconnected)
    return;
  team.state = team_record::phase::disconnected;
  team.collectives = {};
  team.batches = {};
  team.most_open = 1;
  team.work.load = 0;
  teams_to_serve_.push_back(id);
  const fence_debt debt{{id, team.epoch}, later(now_, settings_.fence_grace), last_attempt_};
  wake_at(debt.due);
  for (const auto rank : team.ranks) {
    if (record(rank).up()) {
      record(rank).debts.push_back(debt);
      record(rank).closings.push_back({debt.comm, later(debt.due, settings_.start_limit)});
      commands_.send(rank, disconnect{debt.comm}, {});
    }
  }
  for (auto* launched : entries_in(team.launched)) {
    auto& e = *launched;
    if (e.at != stage::running)
      continue;
    e.at = stage::fencing;
    if (e.job.program)
      hurt(e, injury::cut_off,
           {errc::interrupted, culprit, "its communicator was given up because " + cause});
    else if (std::ranges::any_of(e.job.parts,
                                 [](const part& used) { return used.in_place && !used.staged; }))
      fail(e, {errc::interrupted, culprit, cause + ", and the request had waived all_or_nothing"});
  }
}

/// A failure that may have no dead worker behind it. Rebuilding cannot be trusted to cure those,
/// so after a few in a row the waiting requests hear the cause.
void ledger::strike(team_id id, rank_id reporter, const std::string& cause, shortage lacks) {
  auto& team = teams_[id];
  replies_.tell({.kind = event_kind::fault,
                 .time = now_,
                 .rank = reporter,
                 .team = team.name,
                 .epoch = team.epoch,
                 .reason = fault_reason::communicator,
                 .cause = cause});
  break_team(id, reporter, cause);
  team.awaits_release = lacks != shortage::none;
  if (++team.strikes < most_strikes)
    return;
  team.strikes = 0;
  team.dormant = true;
  const failure why{errc::communicator_failed, reporter,
                    fmt::format("{} failures in a row, the last: {}", most_strikes, cause)};
  for (const auto& among : {entries_in(team.launched), entries_in(team.work.queue)}) {
    for (auto* e : among) {
      if (e->at == stage::queued || e->at == stage::fencing)
        fail(*e, why);
    }
  }
  if (lacks == shortage::none && !direct() && settings_.isolation == isolation_kind::process &&
      !kills_lose_memory_ && !std::exchange(team.replaced, true))
    replace_workers(team, why.cause);
}

/// An error of InfiniBand's fails every later communicator of its process.
void ledger::replace_workers(const team_record& team, const std::string& cause) {
  for (const auto rank : team.ranks) {
    commands_.kill(rank, {"its team had " + cause, fault_reason::communicator, blame::nobody});
    lose(rank, fault_reason::communicator);
  }
}

/// A communicator has been closed, or a worker reaped.
void ledger::note_release() {
  for (team_id id = 0; id < teams_.size(); ++id) {
    if (teams_[id].awaits_release)
      teams_to_serve_.push_back(id);
  }
}

team_record* ledger::current(comm_id comm, rank_id member) {
  if (comm.team >= teams_.size())
    return nullptr;
  auto& team = teams_[comm.team];
  const bool live = team.state != team_record::phase::disconnected && team.epoch == comm.epoch;
  return live && std::ranges::count(team.ranks, member) != 0 ? &team : nullptr;
}

void ledger::on_connected(rank_id id, comm_id comm) {
  auto* team = current(comm, id);
  if (team == nullptr || std::erase(team->awaited, id) == 0 || !team->awaited.empty())
    return;
  team->state = team_record::phase::connected;
  if (team->builds++ != 0)
    replies_.tell(
        {.kind = event_kind::rebuild, .time = now_, .team = team->name, .epoch = comm.epoch});
  teams_to_serve_.push_back(comm.team);
}

void ledger::on_rendezvous(rank_id id, comm_id comm, byte_view data) {
  const auto* team = current(comm, id);
  if (team == nullptr || team->state != team_record::phase::connecting)
    return;
  for (const auto rank : team->ranks) {
    if (rank != id)
      commands_.send(rank, rendezvous{comm}, data);
  }
}

void ledger::on_drained(rank_id id, comm_id comm) {
  auto& rank = record(id);
  if (std::erase_if(rank.debts, [&](const fence_debt& debt) { return debt.comm == comm; }) == 0)
    return;
  for (auto* launched : entries_in(teams_[comm.team].launched)) {
    auto& e = *launched;
    if (e.at != stage::fencing || e.epoch != comm.epoch)
      continue;
    for (std::uint32_t member = 0; e.outstanding != 0 && member < e.shares.size(); ++member) {
      const auto& piece = e.shares[member];
      if (piece.state == share::phase::sent && piece.runner == id &&
          piece.generation == rank.generation)
        fence_share(e, member);
    }
  }
}

} // namespace regroup::runtime
