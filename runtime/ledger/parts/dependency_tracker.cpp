#include "runtime/ledger/parts/dependency_tracker.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_set>

namespace regroup::runtime {

failure dependency_failure(const failure& earlier) {
  // However many dependants lie between, each names the failure that began it.
  if (earlier.code == errc::dependency_failed)
    return {earlier.code, earlier.rank, earlier.cause};
  return {
      errc::dependency_failed, earlier.rank,
      fmt::format("an earlier request failed with {}: {}", name_of(earlier.code), earlier.cause)};
}

void dependency_tracker::claim_shares(entry& e) {
  for (std::uint32_t member = 0; member < e.shares.size(); ++member) {
    if (e.shares[member].state != share::phase::idle)
      claim_share(e, member);
  }
}

void dependency_tracker::claim_share(entry& e, std::uint32_t member) {
  const auto add = [&](const region& bytes, access mode) { claim_use(e, {member, bytes, mode}); };
  if (e.is_program()) {
    for (const auto& used : e.job.program->uses) {
      if (used.member == member)
        add(used.bytes, used.mode);
    }
    return;
  }
  for (std::size_t i = 0; i < e.job.operations.size(); ++i) {
    const auto& used = e.job.io_of(i, member);
    add(used.factor, access::read);
    if (used.input == used.output) {
      add(used.output, e.job.only_awaits() ? access::await : access::update);
    } else {
      add(used.input, access::read);
      add(used.output, access::write);
    }
  }
}

void dependency_tracker::append_to_chain(entry& e, std::uint64_t chain) {
  auto& own = e.dependencies;
  own.chains_.push_back({chain});
  const auto last = std::exchange(chain_ends_.try_emplace(chain, e.index).first->second, e.index);
  if (last != e.index) {
    entries_[last].dependencies.followers_.push_back(e.ref());
    own.chains_.back().after = entries_[last].ref();
    ++own.blockers_;
  }
}

void dependency_tracker::leave_chains(const entry& e) {
  for (const auto& link : e.dependencies.chains_) {
    if (const auto last = chain_ends_.find(link.chain);
        last != chain_ends_.end() && last->second == e.index)
      chain_ends_.erase(last);
  }
}

void dependency_tracker::unblock(entry_ref waiter) {
  if (auto* e = entries_.find(waiter); e != nullptr && unblock_now(*e))
    todo_.start_later(e->index);
}

void dependency_tracker::note_failure(const entry& e, const failure& why) {
  leave_chains(e);
  const auto inherited = dependency_failure(why);
  for (const auto next : e.dependencies.followers_)
    todo_.fail_later(next, inherited);
  if (e.committed())
    return;
  std::vector<claim_graph::owner_id> readers;
  for (const auto& held : e.dependencies.claims_) {
    if (held.writes)
      graph_.find_readers(held.id, readers);
  }
  std::ranges::sort(readers);
  readers.erase(std::ranges::unique(readers).begin(), readers.end());
  for (const auto reader : readers) {
    // A call of an actor fails alone: the next begins from the state that it has left unchanged.
    if (e.job.actor() == 0 || entries_[reader].job.actor() != e.job.actor())
      todo_.fail_later(entries_[reader].ref(), inherited);
  }
}

void dependency_tracker::renumber_members(entry& e, std::span<const std::uint32_t> renumbered) {
  auto& own = e.dependencies;
  for (auto& held : own.claims_) {
    held.member = renumbered[held.member];
    if (held.member == none) {
      own.blockers_ -= graph_.blocked(held.id) ? 1U : 0U;
      graph_.release(held.id);
    }
  }
  std::erase_if(own.claims_, [](const auto& held) { return held.member == none; });
}

std::uint32_t dependency_tracker::take_vacated() {
  const auto slot = graph_.vacated().back();
  graph_.vacated().pop_back();
  return slot;
}

void dependency_tracker::apply_unblocked() {
  for (const auto index : graph_.unblocked()) {
    if (auto& e = entries_[index]; e.at() == stage::waiting && unblock_now(e))
      todo_.start_later(index);
  }
  graph_.unblocked().clear();
}

void dependency_tracker::find_blockers(const entry& e, std::vector<std::uint32_t>& blockers) {
  for (const auto& held : e.dependencies.claims_)
    graph_.find_blockers(held.id, blockers);
  for (const auto& link : e.dependencies.chains_) {
    if (const auto* earlier = link.after.index == none ? nullptr : entries_.find(link.after);
        earlier != nullptr && !earlier->answered())
      blockers.push_back(earlier->index);
  }
}

/// Every entry is higher than all that it waits for. A new one is the highest, and only an arrival
/// gives an older one something to wait for. So a cycle passes through that join, and otherwise
/// only through entries that are higher. If there is none, those are moved below the join, and as
/// far down as they can go, so that later arrivals need not search them again. Levels start above
/// 0, and the search takes along all blockers that are still there, since they would keep the
/// others up.
bool dependency_tracker::waits_for_itself(const entry& origin) {
  const auto height_of = [](const entry* e) { return e->dependencies.height_; };
  std::vector<std::uint32_t> open;
  find_blockers(origin, open);
  std::erase_if(
      open, [&](std::uint32_t index) { return height_of(&entries_[index]) < height_of(&origin); });

  std::unordered_set<std::uint32_t> seen;
  std::vector<entry*> moved;
  const auto lowest_searched = std::min<std::int64_t>(height_of(&origin).level, 1);
  auto level = lowest_searched - 1;
  while (!open.empty()) {
    auto& e = entries_[open.back()];
    open.pop_back();
    if (&e == &origin)
      return true;
    if (height_of(&e).level < lowest_searched) {
      level = std::max(level, height_of(&e).level);
    } else if (seen.insert(e.index).second) {
      moved.push_back(&e);
      find_blockers(e, open);
    }
  }
  std::ranges::sort(moved, {}, height_of);
  for (auto* e : moved)
    e->dependencies.height_ = {level, ++last_move_};
  return false;
}

void dependency_tracker::check_invariants(entry_list open) const {
  std::size_t claims = 0;
  for (const auto* e : open) {
    const auto& own = e->dependencies;
    std::uint32_t blocked = 0;
    for (const auto& held : own.claims_) {
      ensure(graph_.owner_of(held.id) == e->index && held.member < e->shares.size(),
             "an entry's claims are its own");
      blocked += graph_.blocked(held.id) ? 1U : 0U;
    }
    claims += own.claims_.size();
    ensure(blocked <= own.blockers_, "each blocked claim blocks its entry");
    ensure(own.blocked() == (e->at() == stage::waiting), "an entry waits while it has a blocker");
  }
  ensure(claims == graph_.count_owned(), "each claim belongs to an open entry");
  ensure(deferred_ == none || (open.size() == 1 && open.front()->index == deferred_ && claims == 0),
         "only an entry that is alone defers its claims");
  for (const auto& [chain, last] : chain_ends_)
    ensure(!entries_[last].answered(), "a chain ends in an unanswered entry");
}

} // namespace regroup::runtime
