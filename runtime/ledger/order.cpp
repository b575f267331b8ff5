#include "runtime/ledger/order.hpp"

#include <algorithm>
#include <iterator>
#include <unordered_set>

namespace regroup::runtime {

order::claim_id order::claim(owner_id owner, std::uint64_t serial, std::uint32_t allocation,
                             byte_range range, access mode) {
  const auto id = claims_.acquire();
  claims_[id] = {
      .owner = owner, .allocation = allocation, .serial = serial, .range = range, .mode = mode};
  auto& state = state_of(allocation);
  if (state.claims++ == 0) {
    state.unmarked = id;
    return id;
  }
  if (!state.marked)
    state.marked = std::make_unique<allocation_marks>();
  if (state.unmarked != none)
    add(*state.marked, std::exchange(state.unmarked, none));
  add(*state.marked, id);
  return id;
}

void order::release(claim_id id) {
  claims_[id].owner = none;
  if (blocked(id))
    return;
  remove(id);
  while (!removable_.empty()) {
    const auto next = removable_.back();
    removable_.pop_back();
    remove(next);
  }
}

void order::find_readers(claim_id id, std::vector<owner_id>& readers) const {
  // An await, or a writer that was given up, writes nothing, so the search goes on through it.
  std::vector<std::pair<claim_id, byte_range>> writers{{id, claims_[id].range}};
  while (!writers.empty()) {
    const auto [writer, range] = writers.back();
    writers.pop_back();
    for (auto e = claims_[writer].first_edge; e != none; e = edges_[e].next) {
      const auto shared = range & edges_[e].shared;
      const auto& waiter = claims_[edges_[e].waiter];
      if (shared.empty())
        continue;
      if (waiter.owner != none && waiter.mode != access::write)
        readers.push_back(waiter.owner);
      if (waiter.mode == access::await || (waiter.owner == none && waiter.mode != access::read))
        writers.emplace_back(edges_[e].waiter, shared);
    }
  }
}

void order::find_waiters(claim_id id, std::vector<owner_id>& waiters) const {
  std::vector<claim_id> open{id};
  std::unordered_set<claim_id> given_up;
  while (!open.empty()) {
    const auto from = open.back();
    open.pop_back();
    for (auto e = claims_[from].first_edge; e != none; e = edges_[e].next) {
      const auto waiter = edges_[e].waiter;
      if (claims_[waiter].owner != none)
        waiters.push_back(claims_[waiter].owner);
      else if (given_up.insert(waiter).second)
        open.push_back(waiter);
    }
  }
}

void order::close(std::uint32_t allocation) {
  auto& state = state_of(allocation);
  if (state.claims == 0)
    vacated_.push_back(allocation);
  else
    state.closed = true;
}

order::allocation_state& order::state_of(std::uint32_t allocation) {
  if (allocation >= allocations_.size())
    allocations_.resize(std::size_t{allocation} + 1);
  return allocations_[allocation];
}

order::marks::iterator order::first_writer(allocation_marks& state, byte_range range) {
  if (range.begin == 0)
    return state.writers.begin();
  auto it = state.writers.lower_bound(range.begin);
  if (it != state.writers.begin() && std::prev(it)->second.end > range.begin)
    --it;
  return it;
}

void order::add(allocation_marks& state, claim_id id) {
  if (claims_[id].mode == access::read)
    add_read(state, id);
  else
    add_write(state, id);
}

void order::add_read(allocation_marks& state, claim_id id) {
  const auto range = claims_[id].range;
  for (auto it = first_writer(state, range); it != state.writers.end() && it->first < range.end;
       ++it)
    link(it->second.claim, id, range & byte_range{it->first, it->second.end});
  state.longest_read =
      state.readers.empty() ? range.size() : std::max(state.longest_read, range.size());
  claims_[id].read_mark = add_mark(state.readers, range, id);
}

void order::add_write(allocation_marks& state, claim_id id) {
  const auto range = claims_[id].range;
  if (!state.readers.empty())
    wait_for_readers(state, id);
  auto it = first_writer(state, range);
  while (it != state.writers.end() && it->first < range.end) {
    const byte_range written{it->first, it->second.end};
    const auto writer = it->second.claim;
    link(writer, id, range & written);
    if (written == range) {
      --claims_[writer].mark_count;
      ++claims_[id].mark_count;
      it->second.claim = id;
      return;
    }
    remove_mark(state.writers, it++);
    if (written.begin < range.begin)
      add_mark(state.writers, {written.begin, range.begin}, writer);
    if (range.end < written.end)
      add_mark(state.writers, {range.end, written.end}, writer);
  }
  add_mark(state.writers, range, id);
}

void order::wait_for_readers(allocation_marks& state, claim_id id) {
  const auto range = claims_[id].range;
  auto it = state.readers.lower_bound(range.begin - std::min(range.begin, state.longest_read));
  while (it != state.readers.end() && it->first < range.end) {
    const auto reader = it++;
    const byte_range read{reader->first, reader->second.end};
    if ((range & read).empty())
      continue;
    link(reader->second.claim, id, range & read);
    if (range.contains(read))
      remove_mark(state.readers, reader);
  }
}

void order::link(claim_id earlier, claim_id waiter, byte_range shared) {
  auto& from = claims_[earlier];
  if (from.owner == claims_[waiter].owner)
    return;
  const auto e = edges_.acquire();
  edges_[e] = {.waiter = waiter, .shared = shared};
  (from.last_edge == none ? from.first_edge : edges_[from.last_edge].next) = e;
  from.last_edge = e;
  ++claims_[waiter].blockers;
  inversions_ += from.serial > claims_[waiter].serial ? 1U : 0U;
}

order::marks::iterator order::add_mark(marks& to, byte_range range, claim_id id) {
  ++claims_[id].mark_count;
  return nodes_.insert(to, range.begin, {range.end, id});
}

void order::remove_mark(marks& from, marks::iterator position) {
  --claims_[position->second.claim].mark_count;
  nodes_.erase(from, position);
}

void order::unmark(claim_id id) {
  const auto& gone = claims_[id];
  auto& state = *allocations_[gone.allocation].marked;
  if (gone.mode == access::read) {
    remove_mark(state.readers, gone.read_mark);
    return;
  }
  for (auto it = first_writer(state, gone.range); gone.mark_count != 0;) {
    if (const auto writer = it++; writer->second.claim == id)
      remove_mark(state.writers, writer);
  }
}

void order::remove(claim_id id) {
  auto& gone = claims_[id];
  auto& state = allocations_[gone.allocation];
  if (gone.mark_count != 0)
    unmark(id);
  for (auto e = gone.first_edge; e != none; e = edges_[e].next) {
    edges_.recycle(e);
    auto& waiter = claims_[edges_[e].waiter];
    inversions_ -= gone.serial > waiter.serial ? 1U : 0U;
    if (--waiter.blockers != 0)
      continue;
    if (waiter.owner == none)
      removable_.push_back(edges_[e].waiter);
    else
      unblocked_.push_back(waiter.owner);
  }
  if (--state.claims == 0 && std::exchange(state.closed, false))
    vacated_.push_back(gone.allocation);
  claims_.recycle(id);
}

} // namespace regroup::runtime
