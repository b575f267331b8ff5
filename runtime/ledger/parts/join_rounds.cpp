#include "runtime/ledger/parts/join_rounds.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace regroup::runtime {
namespace {

/// This many failed rounds of one team can be remembered.
constexpr std::size_t most_failed_rounds = std::size_t{1} << 16U;

} // namespace

join_rounds::round& join_rounds::arrive(const key& name, std::size_t member, std::size_t members) {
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

void join_rounds::excuse(const key& name, std::size_t member) {
  auto& queue = open_.at(name);
  for (auto open = queue.rbegin(); open != queue.rend() && !open->arrived[member]; ++open) {
    open->arrived[member] = true;
    --open->absent;
  }
}

std::vector<std::uint32_t> join_rounds::excuse(team_id team, std::size_t member) {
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

join_rounds::round* join_rounds::round_of(const entry& e) {
  const auto queue = e.gathers() ? open_.find({e.job.team, e.join_name}) : open_.end();
  if (queue == open_.end())
    return nullptr;
  const auto found = std::ranges::lower_bound(queue->second, e.round, {}, &round::serial);
  return found != queue->second.end() && found->serial == e.round ? &*found : nullptr;
}

std::vector<rank_id> join_rounds::absent_ranks(const entry& e) {
  std::vector<rank_id> absent;
  const auto* own = round_of(e);
  for (std::size_t member = 0; own != nullptr && member < own->arrived.size(); ++member) {
    if (!own->arrived[member])
      absent.push_back(e.job.ranks[member]);
  }
  return absent;
}

void join_rounds::fail(const entry& e, const failure& why) {
  if (auto* own = round_of(e))
    fail({e.job.team, e.join_name}, *own, why);
}

void join_rounds::fail(const key& name, round& which, const failure& why) {
  which.entry = none;
  which.failed = why;
  ++failed_[name.first];
}

void join_rounds::tidy(const key& name) {
  const auto queue = open_.find(name);
  for (auto& waiting = queue->second; !waiting.empty() && waiting.front().absent == 0;
       waiting.pop_front())
    failed_[name.first] -= waiting.front().failed ? 1U : 0U;
  if (queue->second.empty())
    open_.erase(queue);
}

bool join_rounds::overflows(team_id team) {
  if (failed_[team] <= most_failed_rounds)
    return false;
  out_of_step_.insert(team);
  return true;
}

failure join_rounds::out_of_step_failure() {
  return {
      errc::mismatch, no_rank,
      fmt::format("over {} joins of this team failed without all ranks arriving, so its rounds can "
                  "no longer be told apart: join on a new team",
                  most_failed_rounds)};
}

std::vector<std::uint32_t> join_rounds::forget(team_id team) {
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

void join_rounds::check_invariants(entry_list open) const {
  std::ptrdiff_t gathering = 0;
  for (const auto& [name, queue] : open_) {
    for (const auto& each : queue) {
      ensure(each.absent != 0 && each.failed.has_value() == (each.entry == none),
             "a round is kept only for absent members, and has an entry unless it has failed");
      gathering += each.entry != none ? 1 : 0;
    }
  }
  ensure(gathering == std::ranges::count_if(open, &entry::gathers),
         "a join gathers as long as its round is open");
}

} // namespace regroup::runtime
