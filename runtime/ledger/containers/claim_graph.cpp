#include "runtime/ledger/containers/claim_graph.hpp"

#include <algorithm>
#include <iterator>
#include <unordered_set>

namespace regroup::runtime {

claim_graph::claim_id claim_graph::claim(owner_id owner, std::uint32_t allocation, byte_range range,
                                         access mode) {
  const auto id = claims_.acquire();
  claims_[id] = {.owner = owner, .allocation = allocation, .range = range, .mode = mode};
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

void claim_graph::release(claim_id id) {
  claims_[id].owner = none;
  if (blocked(id) && !can_remove(claims_[id]))
    return;
  remove(id);
  while (!removable_.empty()) {
    const auto next = removable_.back();
    removable_.pop_back();
    remove(next);
  }
}

void claim_graph::find_readers(claim_id id, std::vector<owner_id>& readers) {
  if (claims_[id].waiters == 0)
    return;
  const auto now = allocations_[claims_[id].allocation].marked->arrivals;
  // An await, or a writer that was given up, writes nothing, so the search goes on through it.
  std::vector<std::pair<claim_id, byte_range>> writers{{id, claims_[id].range}};
  while (!writers.empty()) {
    const auto [writer, range] = writers.back();
    writers.pop_back();
    auto& from = claims_[writer];
    if (from.searched_at == now)
      continue;
    if (range == from.range)
      from.searched_at = now;
    for (auto e = from.first_out; e != none; e = edges_[e].next_out) {
      const auto shared = range & edges_[e].shared;
      const auto& waiter = claims_[edges_[e].waiter];
      if (shared.empty())
        continue;
      if (waiter.owner != none && waiter.mode != access::write)
        readers.push_back(waiter.owner);
      if (waiter.mode == access::await || waiter.owner == none)
        writers.emplace_back(edges_[e].waiter, shared);
    }
  }
}

void claim_graph::find_blockers(claim_id id, std::vector<owner_id>& blockers) const {
  std::vector<claim_id> open;
  std::unordered_set<claim_id> given_up;
  for (auto next = id;; next = open.back(), open.pop_back()) {
    for (auto e = claims_[next].first_in; e != none; e = edges_[e].next_in) {
      const auto earlier = edges_[e].earlier;
      if (claims_[earlier].owner != none)
        blockers.push_back(claims_[earlier].owner);
      else if (given_up.insert(earlier).second)
        open.push_back(earlier);
    }
    if (open.empty())
      return;
  }
}

std::size_t claim_graph::count_owned() const {
  return static_cast<std::size_t>(
      std::ranges::count_if(claims_, [](const claim_state& each) { return each.owner != none; }));
}

void claim_graph::close(std::uint32_t allocation) {
  auto& state = state_of(allocation);
  if (state.claims == 0)
    vacated_.push_back(allocation);
  else
    state.closed = true;
}

claim_graph::allocation_state& claim_graph::state_of(std::uint32_t allocation) {
  if (allocation >= allocations_.size())
    allocations_.resize(std::size_t{allocation} + 1);
  return allocations_[allocation];
}

claim_graph::write_marks::iterator claim_graph::first_writer(allocation_marks& state,
                                                             byte_range range) {
  if (range.begin == 0)
    return state.writers.begin();
  auto it = state.writers.lower_bound(range.begin);
  if (it != state.writers.begin() && std::prev(it)->second.end > range.begin)
    --it;
  return it;
}

void claim_graph::add(allocation_marks& state, claim_id id) {
  state.arrivals += claims_[id].mode != access::write ? 1U : 0U;
  if (claims_[id].mode == access::read)
    add_read(state, id);
  else
    add_write(state, id);
}

void claim_graph::add_read(allocation_marks& state, claim_id id) {
  const auto range = claims_[id].range;
  for (auto it = first_writer(state, range); it != state.writers.end() && it->first < range.end;
       ++it)
    wait_for(it->second.claim, id, range & byte_range{it->first, it->second.end});
  reads_.insert(state.readers, id, range);
  claims_[id].mark_count = 1;
}

void claim_graph::add_write(allocation_marks& state, claim_id id) {
  const auto range = claims_[id].range;
  if (state.readers != none)
    wait_for_readers(state, id);
  auto it = first_writer(state, range);
  while (it != state.writers.end() && it->first < range.end) {
    const byte_range written{it->first, it->second.end};
    const auto writer = it->second.claim;
    wait_for(writer, id, range & written);
    if (written == range) {
      disown_mark(it);
      ++claims_[id].mark_count;
      claims_[id].first_mark = it;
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

void claim_graph::wait_for_readers(allocation_marks& state, claim_id id) {
  const auto range = claims_[id].range;
  overlapping_.clear();
  reads_.find(state.readers, range, overlapping_);
  for (const auto reader : overlapping_) {
    wait_for(reader, id, range & claims_[reader].range);
    if (range.contains(claims_[reader].range))
      remove_read_mark(state, reader);
  }
}

void claim_graph::wait_for(claim_id earlier, claim_id waiter, byte_range shared) {
  if (claims_[earlier].owner != claims_[waiter].owner)
    link(earlier, waiter, shared);
}

void claim_graph::link(claim_id earlier, claim_id waiter, byte_range shared) {
  auto& from = claims_[earlier];
  auto& to = claims_[waiter];
  const auto e = edges_.acquire();
  edges_[e] = {earlier, waiter, none, to.first_in, from.last_out, none, shared};
  (from.last_out == none ? from.first_out : edges_[from.last_out].next_out) = e;
  if (to.first_in != none)
    edges_[to.first_in].previous_in = e;
  from.last_out = to.first_in = e;
  ++to.blockers;
  ++from.waiters;
}

void claim_graph::stop_waiting(const claim_state& gone) {
  for (auto e = gone.first_in; e != none; e = edges_[e].next_in) {
    const auto& cut = edges_[e];
    auto& from = claims_[cut.earlier];
    (cut.previous_out == none ? from.first_out : edges_[cut.previous_out].next_out) = cut.next_out;
    (cut.next_out == none ? from.last_out : edges_[cut.next_out].previous_out) = cut.previous_out;
    --from.waiters;
    reconsider(cut.earlier);
    edges_.recycle(e);
  }
}

void claim_graph::add_mark(write_marks& to, byte_range range, claim_id id) {
  ++claims_[id].mark_count;
  const auto added = write_nodes_.insert(to, range.begin, {range.end, id});
  if (range.begin == claims_[id].range.begin)
    claims_[id].first_mark = added;
  else
    inner_marks_.emplace(id, range.begin);
}

void claim_graph::disown_mark(write_marks::iterator position) {
  const auto id = position->second.claim;
  --claims_[id].mark_count;
  if (position->first != claims_[id].range.begin)
    inner_marks_.erase({id, position->first});
}

void claim_graph::remove_mark(write_marks& from, write_marks::iterator position) {
  disown_mark(position);
  write_nodes_.erase(from, position);
}

void claim_graph::remove_read_mark(allocation_marks& state, claim_id id) {
  claims_[id].mark_count = 0;
  reads_.erase(state.readers, id);
}

/// A write that waits for a read also waits for what that read does, so no claim relies on a read.
bool claim_graph::can_remove(const claim_state& given_up) const {
  // Each claim that waits for this one may get an edge from each of its blockers.
  constexpr std::uint32_t most_edges = 8;
  if (given_up.mode == access::read)
    return true;
  if (given_up.blockers > most_edges)
    return false;
  // To stay behind one write of all its bytes delays nobody, and saves moving many edges.
  if (given_up.blockers == 1 && given_up.waiters > most_edges &&
      edges_[given_up.first_in].shared == given_up.range)
    return false;
  for (auto e = given_up.first_in; e != none; e = edges_[e].next_in) {
    if (claims_[edges_[e].earlier].mode == access::read)
      return false;
  }
  return true;
}

/// Looks again at a claim that has lost an edge, since it may have stayed only because of that.
void claim_graph::reconsider(claim_id id) {
  if (auto& claim = claims_[id];
      claim.owner == none && can_remove(claim) && !std::exchange(claim.leaving, true))
    removable_.push_back(id);
}

/// Calls `visit(earlier, part)` with the earlier writes that take a write's place for `bytes`.
template <class F>
void claim_graph::for_each_earlier_write(claim_id id, byte_range bytes, F visit) {
  for (auto e = claims_[id].first_in; e != none; e = edges_[e].next_in) {
    if (const auto part = bytes & edges_[e].shared; !part.empty())
      visit(edges_[e].earlier, part);
  }
}

void claim_graph::unmark(claim_id id) {
  const auto& gone = claims_[id];
  auto& state = *allocations_[gone.allocation].marked;
  if (gone.mode == access::read)
    remove_read_mark(state, id);
  while (gone.mark_count != 0) {
    const auto inner = inner_marks_.lower_bound({id, 0});
    const bool is_inner = inner != inner_marks_.end() && inner->first == id;
    const auto own = is_inner ? state.writers.find(inner->second) : gone.first_mark;
    const byte_range bytes{own->first, own->second.end};
    remove_mark(state.writers, own);
    for_each_earlier_write(id, bytes, [&](claim_id earlier, byte_range part) {
      add_mark(state.writers, part, earlier);
    });
  }
}

void claim_graph::remove(claim_id id) {
  const auto& gone = claims_[id];
  auto& state = allocations_[gone.allocation];
  if (gone.mark_count != 0)
    unmark(id);
  for (auto e = gone.first_out; e != none; e = edges_[e].next_out) {
    const auto next = edges_[e].waiter;
    if (gone.blockers != 0 && gone.mode != access::read)
      for_each_earlier_write(id, edges_[e].shared,
                             [&](claim_id earlier, byte_range part) { link(earlier, next, part); });
    const auto& cut = edges_[e];
    auto& waiter = claims_[next];
    (cut.previous_in == none ? waiter.first_in : edges_[cut.previous_in].next_in) = cut.next_in;
    if (cut.next_in != none)
      edges_[cut.next_in].previous_in = cut.previous_in;
    --waiter.blockers;
    edges_.recycle(e);
    if (waiter.owner != none && waiter.blockers == 0)
      unblocked_.push_back(waiter.owner);
    reconsider(next);
  }
  if (gone.blockers != 0)
    stop_waiting(gone);
  if (--state.claims == 0 && std::exchange(state.closed, false))
    vacated_.push_back(gone.allocation);
  claims_.recycle(id);
}

} // namespace regroup::runtime
