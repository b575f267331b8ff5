#include "runtime/ledger/parts/fence_tracker.hpp"

#include <algorithm>

namespace regroup::runtime {

void fence_tracker::expect_drain(worker_id worker, comm_id comm, std::uint64_t last_attempt) {
  const auto due = clock_.wake_after(settings_.fence_grace);
  drains_[worker].push_back({comm, due, last_attempt});
  closes_[worker].push_back({comm, later(due, settings_.start_limit)});
}

void fence_tracker::expect_exit(worker_id worker) {
  drains_.erase(worker);
  closes_.erase(worker);
  exits_.insert(worker);
}

std::optional<worker_id> fence_tracker::oldest_expected_exit(rank_id id) const {
  const auto first = exits_.lower_bound({id});
  return first == exits_.end() || first->rank != id ? std::nullopt : std::optional{*first};
}

bool fence_tracker::all_released(rank_id id) const {
  const auto first = closes_.lower_bound({id});
  return (first == closes_.end() || first->first.rank != id) && !oldest_expected_exit(id);
}

bool fence_tracker::expects_drain(worker_id worker, comm_id comm) const {
  return expects_drain(worker) &&
         std::ranges::count(drains_.at(worker), comm, &confirmation::comm) != 0;
}

void fence_tracker::extend_drains_behind(worker_id worker, std::uint64_t oldest_running) {
  auto& closes = closes_[worker];
  for (auto& drain : drains_.at(worker)) {
    if (drain.due > clock_.now() || oldest_running > drain.last_attempt)
      continue;
    drain.due = later(clock_.now(), settings_.fence_grace);
    // A communicator closes only once it has drained.
    if (const auto close = std::ranges::find(closes, drain.comm, &confirmation::comm);
        close != closes.end())
      close->due = later(drain.due, settings_.start_limit);
  }
  if (closes.empty())
    closes_.erase(worker);
}

bool fence_tracker::misses_drain(worker_id worker) {
  const bool misses = overdue(drains_, worker);
  if (misses)
    missed_drains_.insert(worker.rank);
  return misses;
}

void fence_tracker::postpone_limits(duration span) {
  for (auto* all : {&drains_, &closes_}) {
    for (auto& [worker, owed] : *all) {
      for (auto& each : owed)
        each.due = later(each.due, span);
    }
  }
}

bool fence_tracker::confirm(confirmations& owed, worker_id worker, comm_id comm) {
  const auto own = owed.find(worker);
  if (own == owed.end() ||
      std::erase_if(own->second, [&](const auto& each) { return each.comm == comm; }) == 0)
    return false;
  if (own->second.empty())
    owed.erase(own);
  return true;
}

bool fence_tracker::overdue(const confirmations& owed, worker_id worker) {
  const auto own = owed.find(worker);
  return own != owed.end() && clock_.due(std::ranges::min(own->second, {}, &confirmation::due).due);
}

} // namespace regroup::runtime
