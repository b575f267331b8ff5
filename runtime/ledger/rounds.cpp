#include "runtime/ledger/rounds.hpp"

#include <algorithm>

namespace regroup::runtime {

rounds::round& rounds::arrive(const key& name, std::size_t member, std::size_t members) {
  auto& queue = open_[name];
  const auto first = std::ranges::partition_point(
      queue, [&](const round& r) -> bool { return r.arrived[member]; });
  auto& next = first != queue.end()
                   ? *first
                   : queue.emplace_back(
                         round{++last_serial_, std::vector<bool>(members), members, none, {}});
  next.arrived[member] = true;
  --next.absent;
  return next;
}

void rounds::excuse(const key& name, std::size_t member) {
  auto& queue = open_.at(name);
  for (auto open = queue.rbegin(); open != queue.rend() && !open->arrived[member]; ++open) {
    open->arrived[member] = true;
    --open->absent;
  }
}

std::vector<std::uint32_t> rounds::excuse(team_id team, std::size_t member) {
  std::vector<std::uint32_t> completed;
  for (auto next = open_.lower_bound({team, {}});
       next != open_.end() && next->first.first == team;) {
    auto& [name, queue] = *next++;
    if (std::ranges::count(queue, none, &round::entry) == std::ssize(queue))
      continue;
    excuse(name, member);
    for (const auto& open : queue) {
      if (open.absent == 0 && open.entry != none)
        completed.push_back(open.entry);
    }
    tidy(name);
  }
  return completed;
}

rounds::round* rounds::find(const key& name, std::uint64_t serial) {
  const auto queue = open_.find(name);
  if (queue == open_.end())
    return nullptr;
  const auto found = std::ranges::lower_bound(queue->second, serial, {}, &round::serial);
  return found != queue->second.end() && found->serial == serial ? &*found : nullptr;
}

void rounds::fail(const key& name, round& which, const failure& why) {
  which.entry = none;
  which.failed = why;
  ++failed_[name.first];
}

void rounds::tidy(const key& name) {
  const auto queue = open_.find(name);
  for (auto& waiting = queue->second; !waiting.empty() && waiting.front().absent == 0;
       waiting.pop_front())
    failed_[name.first] -= waiting.front().failed ? 1U : 0U;
  if (queue->second.empty())
    open_.erase(queue);
}

std::vector<std::uint32_t> rounds::forget(team_id team) {
  std::vector<std::uint32_t> gathering;
  auto named = open_.lower_bound({team, {}});
  for (; named != open_.end() && named->first.first == team; named = open_.erase(named)) {
    for (const auto& open : named->second) {
      if (open.entry != none && open.absent != 0)
        gathering.push_back(open.entry);
    }
  }
  failed_.erase(team);
  return gathering;
}

} // namespace regroup::runtime
