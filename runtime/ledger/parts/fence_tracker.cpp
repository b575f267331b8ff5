#include "runtime/ledger/parts/fence_tracker.hpp"

#include <algorithm>

namespace regroup::runtime {

void fence_tracker::expect_drain(rank_id id, comm_id comm, std::uint64_t last_attempt) {
  const auto due = later(clock_.now(), settings_.fence_grace);
  ranks_[id].drains.push_back({comm, due, last_attempt});
  ranks_[id].closes.push_back({comm, later(due, settings_.start_limit)});
}

bool fence_tracker::note_drained(rank_id id, comm_id comm) {
  return std::erase_if(ranks_[id].drains, [&](const auto& owed) { return owed.comm == comm; }) != 0;
}

void fence_tracker::note_closed(rank_id id, comm_id comm) {
  std::erase_if(ranks_[id].closes, [&](const auto& owed) { return owed.comm == comm; });
}

void fence_tracker::expect_exit(rank_id id, generation_id generation) {
  ranks_[id].drains.clear();
  ranks_[id].closes.clear();
  ranks_[id].exits.insert(generation);
}

std::optional<generation_id> fence_tracker::oldest_expected_exit(rank_id id) const {
  const auto& exits = ranks_[id].exits;
  return exits.empty() ? std::nullopt : std::optional{*exits.begin()};
}

bool fence_tracker::expects_drain(rank_id id, comm_id comm) const {
  return std::ranges::count(ranks_[id].drains, comm, &confirmation::comm) != 0;
}

bool fence_tracker::any_drain_due(rank_id id) const {
  return std::ranges::any_of(ranks_[id].drains,
                             [&](const confirmation& owed) { return owed.due <= clock_.now(); });
}

void fence_tracker::extend_drains_behind(rank_id id, std::uint64_t oldest_running) {
  auto& rank = ranks_[id];
  for (auto& drain : rank.drains) {
    if (drain.due > clock_.now() || oldest_running > drain.last_attempt)
      continue;
    drain.due = later(clock_.now(), settings_.fence_grace);
    // A communicator closes only once it has drained.
    if (const auto close = std::ranges::find(rank.closes, drain.comm, &confirmation::comm);
        close != rank.closes.end())
      close->due = later(drain.due, settings_.start_limit);
  }
}

bool fence_tracker::misses_drain(rank_id id) {
  const bool misses = overdue(ranks_[id].drains);
  ranks_[id].missed_drain |= misses;
  return misses;
}

void fence_tracker::postpone_limits(duration span) {
  for (auto& rank : ranks_) {
    for (auto* owed : {&rank.drains, &rank.closes}) {
      for (auto& each : *owed)
        each.due = later(each.due, span);
    }
  }
}

bool fence_tracker::overdue(const std::vector<confirmation>& owed) {
  return !owed.empty() && clock_.due(std::ranges::min(owed, {}, &confirmation::due).due);
}

} // namespace regroup::runtime
