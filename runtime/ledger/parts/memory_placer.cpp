#include "runtime/ledger/parts/memory_placer.hpp"

#include "runtime/ledger/records/staging.hpp"

#include <fmt/core.h>

#include <set>

namespace regroup::runtime {
namespace {

/// Returns the size of the member's allocations that `work` uses, which stay while it waits for
/// scratch.
std::uint64_t bytes_kept(const job& work, std::size_t member, const allocation_table& memory) {
  std::set<std::uint32_t> slots;
  for (std::size_t i = 0; i < work.operations.size(); ++i) {
    const auto& used = work.io_of(i, member);
    slots.insert({used.input.allocation, used.output.allocation, used.factor.allocation});
  }
  if (work.is(request_kind::program)) {
    for (const auto& used : work.program->uses) {
      if (used.member == member)
        slots.insert(used.bytes.allocation);
    }
  }
  slots.erase(none);
  std::uint64_t bytes = 0;
  for (const auto slot : slots) {
    if (memory[slot].memory.arena != borrowed_arena)
      bytes += memory[slot].bytes();
  }
  return bytes;
}

} // namespace

std::optional<failure> memory_placer::check_fits(rank_id id, memory_kind kind,
                                                 std::uint64_t bytes) const {
  const auto [name, limit] = limit_on(settings_, kind);
  if (limit == 0 || round_up(bytes, arena_unit) <= limit)
    return std::nullopt;
  return failure{
      errc::out_of_memory, id,
      fmt::format("this needs {} bytes, and {} is {}", round_up(bytes, arena_unit), name, limit)};
}

std::optional<failure> memory_placer::check_scratch_fits(const job& work) const {
  auto problem = check_scratch(work, settings_.scratch_limit);
  for (std::size_t member = 0;
       !problem && settings_.memory_limit != 0 && member < work.ranks.size(); ++member) {
    const auto id = work.ranks[member];
    const auto scratch = scratch_bytes(work, member);
    // The job's buffers are among those that the rank has, so most requests need not add them up.
    const auto used = arenas_.heap_of(id, memory_kind::device).used();
    if (scratch == 0 || workers_[id].down() ||
        round_up(scratch + used, arena_unit) <= settings_.memory_limit)
      continue;
    problem = check_fits(id, memory_kind::device, scratch + bytes_kept(work, member, allocations_));
    if (problem)
      problem->cause = "with its buffers and its scratch, " + problem->cause;
  }
  return problem;
}

/// Returns whether the share's rank had room for it.
inline bool memory_placer::place_share(const entry& e, share& which) {
  if (exceeds_scratch_limit(e, which))
    return false;
  const auto block =
      arenas_.take(which.rank, e.job.writes, which.memory.needed_, needs_own_arena(e));
  if (!block)
    return false;
  if (e.is(request_kind::allocate)) {
    allocations_.set_place(e.job.new_slot(), *block);
  } else {
    which.memory.scratch_ = *block;
    ranks_[which.rank].scratch_used += which.memory.needed_;
  }
  return true;
}

void memory_placer::place_or_queue(entry& e, std::uint32_t member) {
  auto& own = e.shares[member];
  auto& queue = ranks_[own.rank].queue;
  if (queue.empty() && place_share(e, own))
    return;
  ++e.unplaced;
  own.memory.position_ = queue.add({e.index, member, e.within_call ? 0 : wait_queue::last_turn});
  todo_.serve_rank_later(own.rank);
}

memory_placer::served memory_placer::serve_next(rank_id id) {
  auto& queue = ranks_[id].queue;
  while (!queue.empty()) {
    auto& e = entries_[queue.front().entry];
    auto& own = e.shares[queue.front().member];
    if (place_share(e, own)) {
      queue.remove(own.memory.position_);
      if (--e.unplaced == 0)
        return {&e};
      continue;
    }
    if (exceeds_scratch_limit(e, own))
      break;
    const auto bytes = round_up(own.memory.needed_, arena_unit);
    const auto result = arenas_.grow(id, e.job.writes, bytes, e.requesters.tag(),
                                     scratch_used(id) != 0 && !e.within_call, needs_own_arena(e));
    if (result == arena_manager::growth::wait)
      break;
    if (result == arena_manager::growth::refused)
      return {&e, failure{errc::out_of_memory, id,
                          fmt::format("no room for {} more bytes{}: {}", bytes,
                                      e.is(request_kind::allocate) ? "" : " of scratch",
                                      arenas_.refusal_cause(id))}};
  }
  return {};
}

std::optional<memory_kind> memory_placer::kind_wanted(rank_id id) const {
  if (!has_waiters(id))
    return std::nullopt;
  return entries_[ranks_[id].queue.front().entry].job.writes;
}

void memory_placer::leave_queue(share& which) {
  ranks_[which.rank].queue.remove(which.memory.position_);
  arenas_.forget_refusal(which.rank);
  todo_.serve_rank_later(which.rank);
}

void memory_placer::return_scratch(const scratch_block& block) {
  if (quarantine_.keeps(block))
    return;
  arenas_.give(block.rank, memory_kind::device, block.at, block.bytes);
  ranks_[block.rank].scratch_used -= block.bytes;
  if (has_waiters(block.rank))
    todo_.serve_rank_later(block.rank);
}

bool memory_placer::can_renew_scratch(const entry& e, bool grows) {
  const auto too_much = [&](const share& each) { return exceeds_scratch_limit(e, each); };
  if (std::ranges::any_of(e.shares, too_much))
    return false;
  bool fits = true;
  for (const auto& each : e.shares) {
    if (each.memory.needed_ == 0 || arenas_.has_room(each.rank, each.memory.needed_))
      continue;
    fits = false;
    if (grows && !has_waiters(each.rank))
      arenas_.try_to_grow(each.rank, each.memory.needed_);
  }
  return fits;
}

void memory_placer::renew_scratch(entry& e) {
  for (auto& each : e.shares) {
    return_scratch(each);
    ensure(each.memory.needed_ == 0 || place_share(e, each), "there is room for fresh scratch");
  }
}

void memory_placer::free_allocation(std::uint32_t slot) {
  if (quarantine_.keeps_allocation(slot))
    return;
  const auto& gone = allocations_[slot];
  if (gone.memory.arena == borrowed_arena) {
    replies_.give_back(slot);
  } else if (gone.memory.arena != 0) {
    gone.own_arena ? arenas_.give_whole(gone.rank, gone.memory.arena)
                   : arenas_.give(gone.rank, gone.kind, gone.memory, block_bytes(gone));
    todo_.serve_rank_later(gone.rank);
  }
  allocations_.remove(slot);
}

void memory_placer::check_invariants(entry_list open) const {
  struct tally {
    std::uint64_t scratch = 0;
    std::uint64_t allocated = 0;
    std::size_t waiters = 0;
  };
  per_rank<tally> found{ranks_.size()};
  for (const auto* e : open) {
    std::uint32_t unplaced = 0;
    for (const auto& each : e->shares) {
      const bool queued = e->at() == stage::placing && waits(each);
      unplaced += queued ? 1 : 0;
      found[each.rank].waiters += queued ? 1 : 0;
      found[each.rank].scratch += each.memory.scratch_.arena != 0 ? each.memory.needed_ : 0;
    }
    ensure(unplaced == e->unplaced && (unplaced != 0) == (e->at() == stage::placing),
           "an entry is placing while a share lacks its memory");
  }
  for (const auto& block : quarantine_.kept_scratch())
    found[block.rank].scratch += block.bytes;
  for (const auto& each : allocations_) {
    if (each.rank != no_rank && each.memory.arena != 0 && each.memory.arena != borrowed_arena)
      found[each.rank].allocated += block_bytes(each);
  }
  for (rank_id id = 0; id < ranks_.size(); ++id) {
    ensure(found[id].waiters == ranks_[id].queue.size(), "shares that lack memory are queued");
    ensure(found[id].scratch == scratch_used(id) && scratch_used(id) <= settings_.scratch_limit,
           "a rank's scratch is counted, and within its limit");
    ensure(found[id].scratch + found[id].allocated ==
               arenas_.heap_of(id, memory_kind::device).used() +
                   arenas_.heap_of(id, memory_kind::host).used(),
           "each block that is taken is an allocation or scratch");
  }
}

} // namespace regroup::runtime
