#include "runtime/ledger/parts/standby_set.hpp"

#include "runtime/base/overloaded.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

namespace regroup::runtime {
namespace {

/// Building takes the cores and the driver from a recovery, so it waits this long after a takeover.
/// After a failure it waits as long, and twice that for each further one, up to 256 times.
constexpr std::chrono::milliseconds build_pause{100};

/// An error of InfiniBand stays with its process, so this many failures in a row replace the
/// workers.
constexpr int failures_to_replace = 3;

} // namespace

bool standby_set::is_needed(team_id id) const {
  const auto& team = teams_[id];
  return !team.ranks.empty() && !team.destroyed && !workers_.check_not_down(team.ranks);
}

bool standby_set::serves(const prepared& comm) const {
  return is_needed(comm.id.team) &&
         std::ranges::equal(comm.workers, teams_[comm.id.team].ranks, {}, &worker_id::rank);
}

bool standby_set::ready() const {
  for (team_id id = 0; id < teams_.size(); ++id) {
    const auto comm = comms_.find(id);
    if (is_needed(id) && (comm == comms_.end() || !serves(comm->second) ||
                          !comm->second.awaited.empty() || comm->second.promoted))
      return false;
  }
  return !comms_.empty();
}

template <class F>
void standby_set::give_up_if(F unwanted) {
  std::erase_if(comms_, [&](const auto& each) {
    const prepared& comm = each.second;
    if (!unwanted(comm))
      return false;
    for (const auto worker : comm.workers)
      commands_.send_to(worker, disconnect{comm.id}, {});
    if (comm.promoted)
      teams_.await_standby(comm.id.team, false);
    todo_.review_standby_later();
    return true;
  });
}

void standby_set::add(worker_id standby) {
  if (!hardware_.keeps_standby())
    return;
  if (const auto last = members_[standby.rank]; last != 0)
    lose({standby.rank, last});
  members_[standby.rank] = standby.generation;
  todo_.review_standby_later();
}

void standby_set::lose(worker_id worker) {
  if (members_[worker.rank] == worker.generation)
    members_[worker.rank] = 0;
  give_up_if([&](const prepared& comm) { return std::ranges::count(comm.workers, worker) != 0; });
}

void standby_set::rank_down(rank_id id) {
  lose({id, members_[id]});
}

void standby_set::worker_ready(worker_id worker, generation_id standby) {
  const worker_id before{worker.rank, standby};
  if (standby != 0 && members_[worker.rank] == standby) {
    if (ready())
      take_over(worker.rank);
    members_[worker.rank] = 0;
  }
  give_up_if([&](const prepared& comm) {
    const auto own = std::ranges::find(comm.workers, worker.rank, &worker_id::rank);
    return own != comm.workers.end() && (*own == before) != comm.promoted;
  });
  for (auto& [team, comm] : comms_)
    std::ranges::replace(comm.workers, before, worker);
  todo_.review_standby_later();
}

void standby_set::take_over(rank_id first) {
  ++takeovers_;
  std::set<worker_id> others;
  for (auto& [team, comm] : comms_) {
    comm.promoted = true;
    comm.due = clock_.wake_after(settings_.start_limit);
    teams_.await_standby(team, true);
    others.insert(comm.workers.begin(), comm.workers.end());
  }
  for (const auto worker : others) {
    if (worker.rank != first)
      commands_.promote(worker);
  }
  paused_until_ = later(clock_.now(), build_pause);
}

standby_set::prepared* standby_set::find(comm_id comm, worker_id member) {
  const auto known = comms_.find(comm.team);
  const bool found = known != comms_.end() && known->second.id == comm &&
                     std::ranges::count(known->second.workers, member) != 0;
  return found ? &known->second : nullptr;
}

void standby_set::receive(worker_id from, const report& what, byte_view tail) {
  const auto on_rendezvous = [&](const rendezvous& r) {
    const auto* comm = find(r.comm, from);
    for (std::size_t i = 0; comm != nullptr && !comm->awaited.empty() && i < comm->workers.size();
         ++i) {
      if (comm->workers[i] != from)
        commands_.send_to(comm->workers[i], r, tail);
    }
  };
  const auto on_connected = [&](const connected& r) {
    auto* comm = find(r.comm, from);
    if (comm == nullptr || std::erase(comm->awaited, from) == 0 || !comm->awaited.empty())
      return;
    comm->due = never;
    failures_ = ready() ? 0 : failures_;
  };
  const auto on_failed = [&](const comm_failed& r) {
    const auto* comm = find(r.comm, from);
    if (comm == nullptr)
      return;
    const bool replaces = r.lacks == shortage::none && (failures_ + 1) % failures_to_replace == 0;
    fail(*comm, from.rank, std::string{text_of(tail)},
         replaces ? comm->workers : std::vector<worker_id>{});
  };
  std::visit(overloaded{on_rendezvous, on_connected, on_failed, [](const auto&) {}}, what);
}

void standby_set::fail(const prepared& comm, rank_id reporter, const std::string& cause,
                       std::vector<worker_id> suspects) {
  teams_.announce_failure(comm.id.team, reporter, cause, true);
  paused_until_ = later(clock_.now(), build_pause * (1 << std::min(failures_++, 8)));
  if (comm.promoted)
    suspects.clear(); // They may have work by now.
  give_up_if([id = comm.id](const prepared& each) { return each.id == id; });
  for (const auto worker : suspects) {
    commands_.kill(worker, {"its standby communicator failed: " + cause, fault_reason::communicator,
                            blame::nobody});
    lose(worker);
  }
}

void standby_set::review() {
  if (!hardware_.keeps_standby())
    return;
  give_up_if([&](const prepared& comm) { return !serves(comm); });
  for (team_id id = 0; id < teams_.size(); ++id) {
    const auto known = comms_.find(id);
    if (known == comms_.end())
      continue;
    auto& comm = known->second;
    if (comm.promoted && std::ranges::none_of(comm.workers, is_standby)) {
      teams_.adopt(comm.id, std::move(comm.workers));
      comms_.erase(known);
    } else if (clock_.due(comm.due)) {
      fail(comm, no_rank,
           fmt::format("not ready within start_limit ({:g} s)", seconds(settings_.start_limit)),
           comm.awaited);
    }
  }
  const auto promoted = [](const auto& each) { return each.second.promoted; };
  if (std::ranges::any_of(comms_, promoted) || !clock_.due(paused_until_))
    return;
  for (team_id id = 0; id < teams_.size(); ++id) {
    if (is_needed(id) && !comms_.contains(id))
      build(id);
  }
}

void standby_set::build(team_id id) {
  const auto& team = teams_[id];
  if (!std::ranges::all_of(
          team.ranks, [&](rank_id rank) { return members_[rank] != 0 && workers_[rank].up(); }))
    return;
  auto& comm = comms_[id];
  comm.id = teams_.reserve_id(id);
  comm.due = clock_.wake_after(settings_.start_limit);
  const auto members = static_cast<int>(team.ranks.size());
  for (int member = 0; const auto rank : team.ranks)
    commands_.send_to(comm.workers.emplace_back(worker_id{rank, members_[rank]}),
                      connect{comm.id, member++, members, team.builds != 0}, {});
  comm.awaited = comm.workers;
}

void standby_set::check_invariants() const {
  for (team_id id = 0; id < teams_.size(); ++id) {
    const auto known = comms_.find(id);
    ensure(teams_[id].awaits_standby == (known != comms_.end() && known->second.promoted),
           "a team waits for the standby set only while that takes over");
  }
  for (const auto& [team, comm] : comms_) {
    ensure(serves(comm), "a standby communicator has the ranks of a team that needs it");
    for (const auto worker : comm.workers)
      ensure(members_[worker.rank] == worker.generation ||
                 (comm.promoted && workers_.is_current(worker)),
             "a standby communicator's workers are on standby, or have just taken over");
  }
}

} // namespace regroup::runtime
