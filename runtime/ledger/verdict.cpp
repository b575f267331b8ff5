// The end of an entry: its one reply, what that means for later entries, and its removal.

#include "runtime/base/ensure.hpp"
#include "runtime/ledger/ledger.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace regroup::runtime {
namespace {

/// Calls `visit` with each region that is lost if an entry that has started fails now.
template <class F>
void for_each_exposed(const entry& e, F visit) {
  if (const auto* run = e.job.program.get()) {
    for (const auto& used : run->uses) {
      if (run->exposes(used))
        visit(used.bytes);
    }
    return;
  }
  for (std::size_t i = 0; i < e.job.parts.size(); ++i) {
    const auto& used = e.job.parts[i];
    const bool let_go = e.shares[i % e.shares.size()].state == share::phase::idle;
    if (!used.output.empty() && (e.abandoned ? !let_go : e.job.collective() && !used.staged))
      visit(used.output);
  }
}

} // namespace

failure dependency_failure(const failure& earlier) {
  // However long the line of dependants, each names the failure that began it.
  if (earlier.code == errc::dependency_failed)
    return {earlier.code, earlier.rank, earlier.cause};
  return {
      errc::dependency_failed, earlier.rank,
      fmt::format("an earlier request failed with {}: {}", name_of(earlier.code), earlier.cause)};
}

void ledger::halt(const failure& why) {
  close(why);
  while (!deadlines_.empty()) {
    auto& e = entries_[deadlines_.front().entry];
    auto verdict = why;
    verdict.effect = e.attempts == 0 ? effect::not_started : effect::outputs_lost;
    mark_answered(e, why.code);
    for (const auto& owed : e.requesters)
      replies_.fail(owed.caller, verdict);
  }
  wakeup_ = never;
}

void ledger::succeed(entry& e) {
  mark_answered(e, std::nullopt);
  e.committed = true;
  success result{.epoch = e.epoch,
                 .attempts = std::max(e.attempts, 1U),
                 .ranks = e.job.ranks,
                 .device_time = e.device_time,
                 .bytes = e.bytes};
  const auto returned =
      e.job.program ? std::move(e.job.program->returned) : std::vector<std::string>{};
  result.returned = returned;
  if (e.creates != none) {
    if (const auto& made = allocations_[e.creates]; made.kind == memory_kind::host)
      result.in_host_memory = made.memory;
    result.buffer = allocations_.id_of(std::exchange(e.creates, none));
  }
  for (const auto next : e.chained)
    unblock(next);
  e.at == stage::leased ? begin_lease(e) : retire(e);
  for (const auto& owed : e.requesters)
    replies_.succeed(owed.caller, result);
}

// NOLINTNEXTLINE(misc-no-recursion): `drive` calls it only for an entry that is not answered
void ledger::fail(entry& e, failure why) {
  if (e.answered)
    return;
  mark_answered(e, why.code);
  why.effect = effect_of(e);
  why.ranks = e.committed ? rank_set{e.job.ranks} : rank_set{};
  why.lost = why.effect == effect::outputs_lost ? lost_ranges(e) : std::vector<buffer_id>{};
  doom_dependants(e, why);
  if (e.round != 0)
    fail_round(e, why);
  if (e.job.program)
    drive(e);
  else if (e.committed)
    complete_shares(e);
  else if (e.outstanding == 0)
    retire(e);
  for (const auto& owed : e.requesters)
    replies_.fail(owed.caller, why);
}

ledger::cancelled ledger::cancel(std::uint64_t tag) {
  cancelled count;
  std::vector<std::uint32_t> in_time;
  for (auto [tagged, end] = tags_.equal_range(tag); tagged != end; ++tagged) {
    if (entries_[tagged->second].attempts == 0)
      in_time.push_back(tagged->second);
    else
      ++count.too_late;
  }
  count.in_time = in_time.size();
  for (const auto index : in_time)
    fail(entries_[index], {errc::cancelled, no_rank, fmt::format("tag {} was cancelled", tag)});
  settle();
  return count;
}

effect ledger::effect_of(const entry& e) {
  if (e.committed || e.creates_team)
    return effect::committed;
  if (e.attempts == 0)
    return effect::not_started;
  bool loses = e.abandoned;
  for_each_exposed(e, [&](const region&) { loses = true; });
  return loses ? effect::outputs_lost : effect::rolled_back;
}

std::vector<buffer_id> ledger::lost_ranges(const entry& e) const {
  std::vector<buffer_id> lost;
  for_each_exposed(e, [&](const region& bytes) {
    auto& part = lost.emplace_back(allocations_.id_of(bytes.allocation));
    part.offset = bytes.range.begin / size_of(part.type);
    part.count = bytes.range.size() / size_of(part.type);
  });
  return lost;
}

void ledger::mark_answered(entry& e, std::optional<errc> error) {
  e.answered = true;
  if (auto* kept = recorder_.next()) {
    take_down(e, *kept);
    kept->error = error;
  }
  // One that has committed goes on, unless it must wait for a rank that is down.
  if (e.suspect && (!e.committed || error == errc::rank_down))
    clear_suspect(e);
  deadlines_.remove(e.index);
  unanswered_ -= e.requesters.size();
  for (const auto& owed : e.requesters) {
    if (owed.tag != 0)
      tag_nodes_.erase(tags_, owed.by_tag);
    const auto tail = owed.chain == 0 ? chains_.end() : chains_.find(owed.chain);
    if (tail != chains_.end() && tail->second == e.index)
      chains_.erase(tail);
  }
}

void ledger::doom_dependants(const entry& e, const failure& why) {
  const auto inherited = dependency_failure(why);
  for (const auto next : e.chained)
    doomed_.emplace_back(next, inherited);
  if (e.committed)
    return;
  std::vector<order::owner_id> readers;
  for (const auto& claim : e.claims) {
    if (claim.writes)
      order_.find_readers(claim.id, readers);
  }
  std::ranges::sort(readers);
  readers.erase(std::ranges::unique(readers).begin(), readers.end());
  for (const auto reader : readers)
    doomed_.emplace_back(entries_[reader].ref(), inherited);
}

/// Lets go of the ranks on which a committed entry has taken effect, or a program has been undone,
/// so that one rank that is down does not hold up the buffers of the others. A slice of direct work
/// writes on every rank.
void ledger::complete_shares(entry& e) {
  if (is_direct(e) && e.unfinished != 0 && !e.job.program)
    return;
  const auto complete = [&](std::size_t member) {
    const auto state = e.shares[member].state;
    return e.unfinished == 0 || state == share::phase::done || state == share::phase::idle;
  };
  const bool changes_losses = e.job.program || allocations_.any_lost();
  for (std::size_t member = 0; member < e.shares.size(); ++member) {
    auto& piece = e.shares[member];
    if (!complete(member))
      continue;
    if (piece.scratch.arena != 0)
      return_scratch(piece);
    if (piece.period != 0)
      leave_backlog(piece);
    if (std::exchange(piece.state, share::phase::idle) != share::phase::idle && changes_losses)
      settle_outputs(e, member);
  }
  std::erase_if(e.claims, [&](const held_claim& claim) {
    if (!complete(claim.member))
      return false;
    order_.release(claim.id);
    return true;
  });
}

void ledger::settle_outputs(const entry& e, std::size_t member) {
  const auto* run = e.job.program.get();
  if (wiped(e, e.shares[member]))
    return;
  if (run == nullptr) {
    for (std::size_t i = 0; allocations_.any_lost() && i < e.job.operations.size(); ++i)
      allocations_.mark_known(e.job.part_of(i, member).output);
    return;
  }
  for (const auto& used : run->uses) {
    if (used.member == member && e.committed && used.mode == access::write)
      allocations_.mark_known(used.bytes);
    else if (used.member == member && !e.committed && run->exposes(used))
      allocations_.mark_lost(used.bytes);
  }
}

void ledger::retire(entry& e) {
  ensure(e.answered && e.outstanding == 0, "an entry retires answered and fenced");
  if (e.committed || (e.job.program && e.attempts != 0)) {
    e.unfinished = e.job.program ? 0 : e.unfinished;
    complete_shares(e);
  } else if (effect_of(e) == effect::outputs_lost) {
    for_each_exposed(e, [&](const region& bytes) { allocations_.mark_lost(bytes); });
  }
  withdraw(e);
  if (e.suspect)
    clear_suspect(e);
  for (const auto& claim : e.claims)
    order_.release(claim.id);
  e.claims.clear();
  unclaimed_ = none;
  if (e.creates != none) {
    allocations_[e.creates].serial = 0;
    order_.close(e.creates);
  }
  for (std::size_t member = 0; period_ != 0 && member < e.shares.size(); ++member)
    leave_backlog(e.shares[member]);
  forget_launched(e);
  if (e.job.collective())
    leave_team(e.job.team);
  staged_bytes_ -= std::exchange(e.job.payload, {}).bytes;
  if (e.job.program) {
    program_bytes_ -= e.job.program->code.size();
    used_program_ = std::move(e.job.program);
    used_program_->clear();
  }
  e.at = stage::unused;
  entries_.recycle(e.index);
}

void ledger::leave_queue(entry& e) {
  if (e.at == stage::queued) {
    window_of(e).queue.remove(e.in_line);
  } else if (e.at == stage::held) {
    record(e.job.ranks.front()).programs.remove(e.in_line);
    ranks_to_serve_.push_back(e.job.ranks.front());
  } else if (e.at == stage::local && e.job.transfer()) {
    window_of(e).load -= e.weight;
    serve_later(e);
  }
}

/// Takes an entry out of the queue that it is in, and returns its scratch.
void ledger::withdraw(entry& e) {
  leave_queue(e);
  for (auto& piece : e.shares) {
    if (e.at == stage::placing && piece.needs != 0 && piece.scratch.arena == 0) {
      record(piece.rank).memory_queue.remove(piece.in_line);
      record(piece.rank).refused_bytes = 0;
      ranks_to_serve_.push_back(piece.rank);
    } else if (piece.flushing) {
      record(piece.rank).flushes.remove(piece.in_line);
    }
    if (piece.scratch.arena != 0)
      return_scratch(piece);
  }
  e.unplaced = 0;
}

void ledger::leave_team(team_id id) {
  if (--teams_[id].entries == 0 && teams_[id].destroyed)
    teams_to_serve_.push_back(id);
}

void ledger::unblock(entry_ref waiter) {
  if (auto* e = find(waiter); e != nullptr && --e->blockers == 0)
    ready_.push_back(e->index);
}

entry* ledger::find(entry_ref ref) {
  auto& e = entries_[ref.index];
  return e.serial == ref.serial && e.at != stage::unused ? &e : nullptr;
}

} // namespace regroup::runtime
