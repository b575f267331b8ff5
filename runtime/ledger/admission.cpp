// Admission: a draft becomes an entry, with a deadline and its place in the order.

#include "runtime/ledger/ledger.hpp"
#include "runtime/ledger/staging.hpp"

#include <algorithm>

namespace regroup::runtime {

void ledger::admit(const terms& how, std::uint32_t creates) {
  auto& e = open_entry(how);
  e.creates = creates;
  if (creates != none)
    e.shares.front().needs = round_up(allocations_[creates].bytes(), heap::alignment);
  enter(e, how);
}

/// Makes an entry of `draft_`, with no place in the order yet.
entry& ledger::open_entry(const terms& how) {
  claim_deferred();
  const auto index = entries_.acquire();
  auto& e = entries_[index];
  static_cast<entry_state&>(e) = {.index = index,
                                  .serial = ++last_serial_,
                                  .at = stage::waiting,
                                  .all_or_nothing = how.all_or_nothing,
                                  .may_shrink = how.may_shrink,
                                  .timed = how.timed,
                                  .awaits_spares = how.awaits_spares,
                                  .priority = how.priority,
                                  .height = {static_cast<std::int64_t>(last_serial_)},
                                  .accepted = now_};
  e.job.swap(draft_);
  // A least weight bounds the number in flight too.
  e.weight = (e.job.collective() ? collective_window : transfer_window) / most_in_window;
  e.shares.clear();
  for (const auto id : e.job.ranks)
    e.shares.push_back({.rank = id});
  e.requesters.clear();
  e.chained.clear();
  add_caller(e, how);
  staged_bytes_ += e.job.payload.bytes;
  if (e.job.collective())
    ++teams_[e.job.team].entries;
  return e;
}

/// The entry's deadline is the earliest of its callers'.
void ledger::add_caller(entry& e, const terms& how) {
  const bool first = e.requesters.empty();
  e.requesters.push_back({how.caller, how.chain, how.tag});
  if (how.tag != 0)
    e.requesters.back().by_tag = tag_nodes_.insert(tags_, how.tag, e.index);
  ++unanswered_;
  e.tag = e.tag != 0 ? e.tag : how.tag;
  if (!first && deadlines_.deadline_of(e.index) <= how.deadline)
    return;
  if (!first)
    deadlines_.remove(e.index);
  deadlines_.add(e.index, how.deadline);
}

void ledger::enter(entry& e, const terms& how) {
  if (due(how.deadline)) {
    expire(e);
  } else {
    // A claim on a rank that is down could wait behind another until the rank is revived.
    const bool shrinks = shrinking() && e.job.collective();
    for (std::uint32_t member = 0; member < e.shares.size(); ++member) {
      if (!shrinks || !rank(e.shares[member].rank).down())
        size_up_share(e, member);
    }
    unclaimed_ = e.index;
    if (entries_.in_use() > 1)
      claim_deferred();
    join_chain(e, how.chain);
    if (shrinks)
      shrink(e);
    if (!e.answered && e.blockers == 0)
      start(e);
  }
  settle();
}

/// Adds up what a member has to do, and will need for it.
void ledger::size_up_share(entry& e, std::uint32_t member) {
  auto& piece = e.shares[member];
  if (e.job.program) {
    piece.state = share::phase::unsent;
    piece.needs = e.job.program->backs_up ? scratch_bytes(e.job, member) : 0;
    for (const auto& used : e.job.program->uses)
      e.bytes += used.member == member ? used.bytes.range.size() : 0;
  } else {
    std::uint64_t bytes = 0;
    for (std::size_t i = 0; i < e.job.operations.size(); ++i) {
      const auto& used = e.job.part_of(i, member);
      if (used.idle())
        continue;
      piece.state = share::phase::unsent;
      piece.needs += scratch_bytes(used);
      e.stages |= used.staged;
      ++piece.steps;
      bytes += std::max(used.input.range.size(), used.output.range.size());
    }
    e.weight = std::max(e.weight, bytes);
    e.bytes += bytes;
  }
  if (period_ != 0)
    enter_backlog(piece);
}

void ledger::claim_share(entry& e, std::uint32_t member) {
  const auto claim = [&](const region& bytes, access mode) {
    if (bytes.empty())
      return;
    const auto id = order_.claim(e.index, bytes.allocation, bytes.range, mode);
    e.claims.push_back({id, member, mode == access::write || mode == access::update});
    e.blockers += order_.blocked(id) ? 1U : 0U;
  };
  if (e.job.program) {
    for (const auto& used : e.job.program->uses) {
      if (used.member == member)
        claim(used.bytes, used.mode);
    }
    return;
  }
  for (std::size_t i = 0; i < e.job.operations.size(); ++i) {
    const auto& used = e.job.part_of(i, member);
    claim(used.factor, access::read);
    if (used.input == used.output) {
      claim(used.output, e.job.is(step_kind::await) ? access::await : access::update);
    } else {
      claim(used.input, access::read);
      claim(used.output, access::write);
    }
  }
}

/// An entry that is alone can wait for nothing, so its claims are put off until another entry or a
/// release could meet them. A client that awaits each reply never pays for them.
void ledger::claim_deferred() {
  if (unclaimed_ == none)
    return;
  auto& e = entries_[std::exchange(unclaimed_, none)];
  for (std::uint32_t member = 0; member < e.shares.size(); ++member) {
    if (e.shares[member].state != share::phase::idle)
      claim_share(e, member);
  }
}

void ledger::join_chain(entry& e, std::uint64_t chain) {
  if (chain == 0)
    return;
  const auto earlier = std::exchange(chains_.try_emplace(chain, e.index).first->second, e.index);
  if (earlier != e.index) {
    entries_[earlier].chained.push_back(e.ref());
    e.requesters.back().after = entries_[earlier].ref();
    ++e.blockers;
  }
}

} // namespace regroup::runtime
