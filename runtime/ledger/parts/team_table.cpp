#include "runtime/ledger/parts/team_table.hpp"

#include "runtime/base/names.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

namespace regroup::runtime {

team_table::team_table(const config& settings, const hardware_facts& hardware,
                       const worker_table& workers, ledger_clock& time, agenda& todo,
                       entry_table& entries, fence_tracker& fences, command_sink& commands,
                       reply_sink& replies)
    : settings_{settings}, hardware_{hardware}, workers_{workers}, clock_{time}, todo_{todo},
      entries_{entries}, fences_{fences}, commands_{commands}, replies_{replies}, teams_(1) {
  auto& everyone = teams_[whole_world].ranks;
  everyone.resize(static_cast<std::size_t>(settings.ranks));
  std::iota(everyone.begin(), everyone.end(), 0);
}

std::optional<failure> team_table::find_named(std::string_view name, team_id& id) const {
  const auto known = names_.find(name);
  if (known == names_.end())
    return failure{errc::not_found, no_rank, fmt::format("there is no team {}", quote(name))};
  id = known->second;
  return std::nullopt;
}

std::optional<failure> team_table::check_creation(std::string_view name,
                                                  std::span<const rank_id> ranks) const {
  if (const auto known = names_.find(name); known != names_.end()) {
    const auto& members = teams_[known->second].ranks;
    if (std::ranges::equal(members, ranks))
      return std::nullopt;
    return failure{errc::already_exists, no_rank,
                   fmt::format("team {} exists, with {}", quote(name), list_ranks(members))};
  }
  const auto made = std::ranges::count_if(
      teams_, [](const team_record& team) { return !team.ranks.empty() && !team.of_survivors; });
  if (std::cmp_greater(made, most_teams))
    return failure{errc::overloaded, no_rank,
                   fmt::format("there are {} teams, which is the limit", most_teams)};
  return std::nullopt;
}

team_id team_table::create(std::string_view name, std::span<const rank_id> ranks) {
  if (const auto known = names_.find(name); known != names_.end())
    return known->second;
  const auto id = add(name, ranks);
  names_.emplace(name, id);
  todo_.serve_team_later(id);
  return id;
}

team_id team_table::add(std::string_view name, std::span<const rank_id> ranks) {
  const auto slot =
      std::ranges::find_if(teams_, [](const team_record& team) { return team.ranks.empty(); });
  const auto id = static_cast<team_id>(slot - teams_.begin());
  auto& team = slot == teams_.end() ? teams_.emplace_back() : *slot;
  team.name = name;
  team.ranks.assign(ranks.begin(), ranks.end());
  todo_.review_standby_later();
  return id;
}

void team_table::destroy(team_id id) {
  names_.erase(teams_[id].name);
  teams_[id].destroyed = true;
  destroy_survivor_teams(teams_[id].name);
  todo_.serve_team_later(id);
}

team_id team_table::survivors_of(team_id id, const std::vector<rank_id>& ranks) {
  const auto name = teams_[id].name; // `add` may move the teams.
  const auto known = std::ranges::find_if(teams_, [&](const team_record& team) {
    return team.of_survivors && team.name == name && team.ranks == ranks;
  });
  const auto left =
      known != teams_.end() ? static_cast<team_id>(known - teams_.begin()) : add(name, ranks);
  teams_[left].of_survivors = true;
  todo_.review_standby_later();
  teams_[left].destroyed = workers_.ranks_down() == 0 || (!name.empty() && !names_.contains(name));
  return left;
}

void team_table::destroy_survivor_teams(std::optional<std::string_view> name) {
  todo_.review_standby_later();
  for (team_id id = 0; id < size(); ++id) {
    if (teams_[id].of_survivors && name.value_or(teams_[id].name) == teams_[id].name) {
      teams_[id].destroyed = true;
      todo_.serve_team_later(id);
    }
  }
}

void team_table::free_slot(team_id id, std::uint64_t last_attempt) {
  disconnect(teams_[id].comm, last_attempt);
  const auto gone = std::exchange(teams_[id], {});
  teams_[id].epoch = gone.epoch;
  teams_[id].last_number = gone.last_number;
}

void team_table::try_to_connect(team_id id) {
  auto& team = teams_[id];
  const auto can_connect = [&](rank_id rank) {
    return workers_[rank].up() && (!team.awaits_release || fences_.all_released(rank));
  };
  if (team.ranks.empty() || team.awaits_standby || (team.dormant && team.work.queue.empty()) ||
      !std::ranges::all_of(team.ranks, can_connect))
    return;
  team.state = team_record::phase::connecting;
  team.dormant = team.awaits_release = false;
  team.awaited = team.ranks;
  team.connect_by = clock_.wake_after(settings_.start_limit);
  team.comm.id = reserve_id(id);
  ++team.epoch;
  const auto members = static_cast<int>(team.ranks.size());
  for (int member = 0; const auto rank : team.ranks) {
    team.comm.workers.push_back(workers_.current(rank));
    commands_.send(rank, connect{team.comm.id, member++, members, team.builds != 0}, {});
  }
}

std::vector<comm_id> team_table::communicators_of(team_id id) const {
  std::vector<comm_id> all;
  for (const auto& old : teams_[id].finishing)
    all.push_back(old.id);
  if (teams_[id].state != team_record::phase::disconnected)
    all.push_back(teams_[id].comm.id);
  return all;
}

std::vector<comm_id>
team_table::communicators_with(const std::function<bool(worker_id)>& counts) const {
  std::vector<comm_id> all;
  for (team_id id = 0; id < size(); ++id) {
    for (const auto comm : communicators_of(id)) {
      if (std::ranges::any_of(find(comm)->workers, counts))
        all.push_back(comm);
    }
  }
  return all;
}

communicator team_table::take_present(team_id id) {
  auto& team = teams_[id];
  team.state = team_record::phase::disconnected;
  team.batches = {};
  team.work.load = 0;
  todo_.serve_team_later(id);
  return std::exchange(team.comm, {});
}

void team_table::disconnect(const communicator& gone, std::uint64_t last_attempt) {
  for (const auto worker : gone.workers) {
    if (workers_.is_live(worker)) {
      fences_.expect_drain(worker, gone.id, last_attempt);
      commands_.send_to(worker, runtime::disconnect{gone.id}, {});
    }
  }
}

void team_table::give_up(comm_id comm, std::uint64_t last_attempt) {
  auto& team = teams_[comm.team];
  disconnect(*find(comm), last_attempt);
  team.most_running = 1;
  if (is_present(comm))
    take_present(comm.team);
  std::erase_if(team.finishing, [&](const communicator& old) { return old.id == comm; });
}

void team_table::wind_down(comm_id comm) {
  if (is_present(comm))
    teams_[comm.team].finishing.push_back(take_present(comm.team));
}

void team_table::close_finished(team_id id, std::uint64_t last_attempt) {
  std::erase_if(teams_[id].finishing, [&](const communicator& old) {
    if (old.running.open() == 0)
      disconnect(old, last_attempt);
    return old.running.open() == 0;
  });
}

void team_table::on_connected(worker_id worker, comm_id comm) {
  if (find(comm) == nullptr || !is_present(comm))
    return;
  auto& awaited = teams_[comm.team].awaited;
  if (std::erase(awaited, worker.rank) != 0 && awaited.empty())
    note_connected(comm.team);
}

void team_table::note_connected(team_id id) {
  auto& team = teams_[id];
  team.state = team_record::phase::connected;
  if (team.builds++ != 0)
    replies_.tell({.kind = event_kind::rebuild,
                   .time = clock_.now(),
                   .team = team.name,
                   .epoch = team.epoch});
  todo_.serve_team_later(id);
}

void team_table::on_rendezvous(worker_id worker, comm_id comm, byte_view data) {
  const auto* known = find(comm);
  if (known == nullptr || !is_present(comm) || !known->has(worker) ||
      teams_[comm.team].state != team_record::phase::connecting)
    return;
  for (const auto other : teams_[comm.team].ranks) {
    if (other != worker.rank)
      commands_.send(other, rendezvous{comm}, data);
  }
}

void team_table::await_standby(team_id id, bool awaits) {
  teams_[id].awaits_standby = awaits;
  todo_.serve_team_later(id);
}

void team_table::adopt(comm_id comm, std::vector<worker_id> workers) {
  auto& team = teams_[comm.team];
  ensure(team.state == team_record::phase::disconnected, "a team has one present communicator");
  team.comm = {comm, std::move(workers), {}};
  team.awaited.clear();
  team.awaits_standby = team.dormant = team.awaits_release = false;
  ++team.epoch;
  note_connected(comm.team);
}

void team_table::note_release() {
  for (team_id id = 0; id < size(); ++id) {
    if (teams_[id].awaits_release)
      todo_.serve_team_later(id);
  }
}

void team_table::worker_ready(rank_id rank, bool explains_failures) {
  for (team_id id = 0; id < size(); ++id) {
    if (!has_member(id, rank))
      continue;
    if (explains_failures) {
      teams_[id].failures = 0;
      teams_[id].dormant = false;
    }
    todo_.serve_team_later(id);
  }
}

void team_table::announce_failure(team_id id, rank_id reporter, const std::string& cause,
                                  bool spare) {
  replies_.tell({.kind = event_kind::fault,
                 .time = clock_.now(),
                 .rank = reporter,
                 .spare = spare,
                 .team = teams_[id].name,
                 .epoch = teams_[id].epoch,
                 .reason = fault_reason::communicator,
                 .cause = cause});
}

std::optional<failure> team_table::count_failure(team_id id, rank_id reporter,
                                                 const std::string& cause, shortage lacks) {
  constexpr int most_failures = 3;
  auto& team = teams_[id];
  team.awaits_release = lacks != shortage::none;
  if (++team.failures < most_failures)
    return std::nullopt;
  team.failures = 0;
  team.dormant = true;
  return failure{errc::communicator_failed, reporter,
                 fmt::format("{} failures in a row, the last: {}", most_failures, cause)};
}

bool team_table::decide_to_replace_workers(team_id id) {
  return !teams_[id].awaits_release && hardware_.engine().errors_persist &&
         settings_.isolation == isolation_kind::process && !hardware_.kills_lose_memory() &&
         !std::exchange(teams_[id].workers_replaced, true);
}

/// The time spent behind another team does not count, and only a check after it shows its end.
bool team_table::excuse_stall(comm_id comm, bool held_up) {
  auto& stalled = *find(teams_, comm);
  if (!std::exchange(stalled.held_up, held_up) && !held_up)
    return false;
  stalled.running.restart(clock_, settings_.run_limit);
  return true;
}

void team_table::postpone_limits(duration span) {
  for (auto& team : teams_) {
    team.comm.running.postpone(span);
    for (auto& old : team.finishing)
      old.running.postpone(span);
    team.connect_by = later(team.connect_by, span);
  }
}

void team_table::check_invariants(entry_list open) const {
  for (team_id id = 0; id < size(); ++id) {
    const auto& team = teams_[id];
    std::size_t entries = 0;
    std::size_t queued = 0;
    std::uint32_t running = 0;
    std::uint64_t load = 0;
    auto batches = team.batches;
    for (const auto* e : open) {
      e->job.for_each_team([&](team_id held) { entries += held == id ? 1 : 0; });
      if (e->job.team != id)
        continue;
      ensure(e->job.ranks == team.ranks || e->job.has_step_teams(),
             "an entry has the ranks of its team");
      queued += e->at() == stage::queued ? 1U : 0U;
      if (e->at() != stage::running)
        continue;
      ++running;
      if (find(e->comm()) != nullptr && !is_present(e->comm()))
        continue;
      ensure(team.state == team_record::phase::connected && e->comm() == team.comm.id,
             "an entry runs only on a communicator that has connected, and is not given up");
      load += e->weight;
      --batches.at(e->batch);
    }
    ensure(entries == team.entries && queued == team.work.queue.size(),
           "a team counts its entries, and queues those that are queued");
    for (const auto& old : team.finishing) {
      ensure(old.running.open() != 0, "a communicator is closed when it has finished");
      running -= old.running.open();
    }
    ensure(running == team.comm.running.open() && load == team.work.load &&
               batches == decltype(batches){},
           "a team's window and batches hold the entries that are running");
    ensure(queued == 0 || full(team) || free_batch(id) == none,
           "a collective is queued only while its team has no room");
    ensure(std::ranges::all_of(team.comm.workers,
                               [&](worker_id worker) { return workers_.is_current(worker); }),
           "a team's present communicator has the current workers");
  }
}

} // namespace regroup::runtime
