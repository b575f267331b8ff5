// Placement: entries get scratch and new allocations from their ranks' arenas, which grow on
// demand.

#include "runtime/ledger/ledger.hpp"
#include "runtime/ledger/staging.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

namespace regroup::runtime {
namespace {

/// CUDA maps memory in units of this size.
constexpr std::uint64_t arena_unit = 2 * mib;

/// Arenas grow with the heap, so that a full 80 GiB device takes about 90 descriptors.
std::uint64_t preferred_arena_size(const heap& memory) {
  return round_up(std::clamp(memory.capacity() / 2, 8 * mib, gib), arena_unit);
}

/// The setting that bounds a rank's memory of one kind, where 0 stands for none.
std::pair<std::string_view, std::uint64_t> limit_on(const config& settings, memory_kind kind) {
  if (kind == memory_kind::host)
    return {"host_buffer_limit", settings.host_buffer_limit};
  return {"memory_limit", settings.memory_limit};
}

/// The size of the member's allocations that `work` uses, which stay while it waits for scratch.
std::uint64_t bytes_kept(const job& work, std::size_t member, const allocations& memory) {
  std::set<std::uint32_t> slots;
  for (std::size_t i = 0; i < work.operations.size(); ++i) {
    const auto& used = work.part_of(i, member);
    slots.insert({used.input.allocation, used.output.allocation, used.factor.allocation});
  }
  for (const auto& used : work.program ? std::span{work.program->uses} : std::span<use>{}) {
    if (used.member == member)
      slots.insert(used.bytes.allocation);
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

/// What would not fit an empty rank must not wait for room, with others behind it.
std::optional<failure> ledger::check_fits(rank_id id, memory_kind kind, std::uint64_t bytes) const {
  const auto [name, limit] = limit_on(settings_, kind);
  if (limit == 0 || round_up(bytes, arena_unit) <= limit)
    return std::nullopt;
  return failure{
      errc::out_of_memory, id,
      fmt::format("this needs {} bytes, and {} is {}", round_up(bytes, arena_unit), name, limit)};
}

/// The same for a request's scratch, beside its own buffers.
std::optional<failure> ledger::check_room(const job& work) const {
  auto problem = check_scratch(work, settings_.scratch_limit);
  for (std::size_t member = 0;
       !problem && settings_.memory_limit != 0 && member < work.ranks.size(); ++member) {
    const auto id = work.ranks[member];
    const auto scratch = scratch_bytes(work, member);
    // Its buffers are among those that the rank has, so most requests need not add them up.
    if (scratch == 0 || rank(id).down() ||
        round_up(scratch + rank(id).memory.used(), arena_unit) <= settings_.memory_limit)
      continue;
    problem = check_fits(id, memory_kind::device, scratch + bytes_kept(work, member, allocations_));
    if (problem)
      problem->cause = "with its buffers and its scratch, " + problem->cause;
  }
  return problem;
}

void ledger::release(allocation_id id) {
  if (!allocations_.is_live(id))
    return;
  allocations_[id.slot].serial = 0;
  claim_deferred();
  order_.close(id.slot);
  settle();
}

void ledger::find_memory(entry& e) {
  e.at = stage::placing;
  for (std::uint32_t member = 0; member < e.shares.size(); ++member) {
    auto& piece = e.shares[member];
    auto& queue = record(piece.rank).memory_queue;
    if (piece.needs == 0 || (queue.empty() && place_share(e, piece)))
      continue;
    ++e.unplaced;
    piece.in_line = queue.add({e.index, member});
    ranks_to_serve_.push_back(piece.rank);
  }
  if (e.unplaced == 0)
    dispatch(e);
}

memory_kind ledger::kind_needed(const entry& e) const {
  return e.creates == none ? memory_kind::device : allocations_[e.creates].kind;
}

/// Returns whether the share's rank had room for it.
bool ledger::place_share(entry& e, share& piece) {
  auto& rank = record(piece.rank);
  const bool scratch = e.creates == none;
  if (scratch && piece.needs > settings_.scratch_limit - rank.scratch_used)
    return false;
  const auto block = rank.heap_of(kind_needed(e)).take(piece.needs);
  if (!block)
    return false;
  rank.refused_bytes = 0;
  (scratch ? piece.scratch : allocations_[e.creates].memory) = *block;
  rank.scratch_used += scratch ? piece.needs : 0;
  return true;
}

void ledger::serve_memory(rank_id id) {
  auto& rank = record(id);
  while (!rank.memory_queue.empty()) {
    auto& e = entries_[rank.memory_queue.front().entry];
    auto& piece = e.shares[rank.memory_queue.front().member];
    if (place_share(e, piece)) {
      rank.memory_queue.remove(piece.in_line);
      if (--e.unplaced == 0)
        dispatch(e);
      continue;
    }
    const bool scratch = e.creates == none;
    if (scratch && piece.needs > settings_.scratch_limit - rank.scratch_used)
      return;
    if (grow(id, e, kind_needed(e), round_up(piece.needs, arena_unit)))
      return;
  }
}

/// Returns whether the queue must now wait. If not, `e` has failed or deserves another try.
bool ledger::grow(rank_id id, entry& e, memory_kind kind, std::uint64_t bytes) {
  auto& rank = record(id);
  if (!rank.up() || rank.growing.arena != 0)
    return true;
  if (rank.refused_bytes != 0 && bytes >= rank.refused_bytes) {
    if (rank.scratch_used != 0 && kind == memory_kind::device && !rank.refusal.for_good)
      return true;
    rank.refused_bytes = 0;
    fail(e, {errc::out_of_memory, id,
             fmt::format("no room for {} more bytes{}: {}", bytes,
                         e.creates == none ? " of scratch" : "", rank.refusal.cause)});
    return false;
  }
  // Whatever is empty is too small, and may be all that stands in the way.
  if (!drop_empty_arenas(id, kind))
    return true;
  const auto& memory = rank.heap_of(kind);
  const auto size = rank.refused_bytes != 0 ? bytes : std::max(bytes, preferred_arena_size(memory));
  const auto [name, limit] = limit_on(settings_, kind);
  if (limit != 0 && memory.capacity() + size > limit) {
    rank.refused_bytes = size;
    rank.refusal = {
        fmt::format("the rank holds {} bytes, and {} is {}", memory.capacity(), name, limit)};
    return false;
  }
  rank.growing = {++last_arena_, size, kind, size == bytes, e.tag};
  open_in(rank.local);
  commands_.send(id, rank.growing, {});
  return true;
}

/// Returns whether their memory is free, which it is not while another rank's worker maps it.
bool ledger::drop_empty_arenas(rank_id id, memory_kind kind) {
  auto& memory = record(id).heap_of(kind);
  drop_arenas(id, memory.remove_empty_arenas());
  const auto holds_dropped = [&](const loans& held) {
    return std::ranges::any_of(held, [&](const auto& loan) {
      return loan.second == id && !memory.arenas().contains(loan.first);
    });
  };
  return kind == memory_kind::host || std::ranges::none_of(ranks_, [&](const rank_record& other) {
           return holds_dropped(other.borrowed) ||
                  std::ranges::any_of(other.borrowed_by_lost,
                                      [&](const auto& lost) { return holds_dropped(lost.second); });
         });
}

void ledger::drop_arenas(rank_id id, std::span<const arena_id> arenas) {
  for (const auto arena : arenas) {
    commands_.send(id, drop_arena{arena}, {});
    for (rank_id other = 0; other < settings_.ranks; ++other) {
      if (record(other).borrowed.contains(arena)) {
        open_in(record(other).local);
        commands_.send(other, drop_arena{arena}, {});
      }
    }
  }
}

void ledger::sweep_later(rank_record& rank) {
  if (rank.sweep_at == never)
    wake_at(rank.sweep_at = later(now_, settings_.arena_idle_limit));
}

void ledger::sweep_arenas(rank_id id) {
  auto& rank = record(id);
  if (!due(rank.sweep_at))
    return;
  rank.sweep_at = never;
  for (auto* memory : {&rank.memory, &rank.host_memory}) {
    drop_arenas(id, memory->remove_unused_arenas());
    if (memory->has_empty_arenas())
      sweep_later(rank);
  }
}

/// Only a worker that runs direct work maps the arenas of others, and only from then on.
void ledger::lend_arenas(rank_id to) {
  auto& borrower = record(to);
  if (std::exchange(borrower.borrowed_until, arenas_made_) == arenas_made_)
    return;
  for (rank_id owner = 0; owner < settings_.ranks; ++owner) {
    for (const auto& [arena, bytes] : record(owner).memory.arenas()) {
      if (owner != to && !rank(owner).bare && borrower.borrowed.emplace(arena, owner).second)
        commands_.send(to, map_arena{arena, bytes}, {});
    }
  }
}

void ledger::on_dropped(rank_id id, arena_id arena) {
  auto& borrowed = record(id).borrowed;
  const auto held = borrowed.find(arena);
  if (held == borrowed.end() || record(held->second).memory.arenas().contains(arena))
    return;
  ranks_to_serve_.push_back(held->second);
  borrowed.erase(held);
  close_in(record(id).local);
}

bool ledger::awaits_arena(rank_id rank, arena_id arena) const {
  return arena != 0 && arena == this->rank(rank).growing.arena;
}

void ledger::on_arena(rank_id id, arena_id arena, std::optional<arena_refusal> refusal) {
  auto& rank = record(id);
  if (!awaits_arena(id, arena))
    return;
  const auto wanted = std::exchange(rank.growing, {});
  close_in(rank.local);
  if (refusal) {
    // The request that it was for may be gone, and the next may want the other kind of memory.
    const bool applies = !rank.memory_queue.empty() &&
                         kind_needed(entries_[rank.memory_queue.front().entry]) == wanted.kind;
    rank.refused_bytes = applies ? wanted.bytes : 0;
    rank.refusal = std::move(*refusal);
  } else {
    rank.heap_of(wanted.kind).add_arena(arena, wanted.bytes);
    ++arenas_made_;
    sweep_later(rank); // the request that it was for may be gone
  }
  ranks_to_serve_.push_back(id);
}

void ledger::return_scratch(share& piece) {
  auto& rank = record(piece.rank);
  rank.memory.give(std::exchange(piece.scratch, {}), piece.needs);
  rank.scratch_used -= piece.needs;
  sweep_later(rank);
  rank.refused_bytes = 0;
  if (!rank.memory_queue.empty())
    ranks_to_serve_.push_back(piece.rank);
}

void ledger::free_allocation(std::uint32_t slot) {
  const auto& gone = allocations_[slot];
  if (gone.memory.arena == borrowed_arena) {
    return_borrowed(slot);
  } else if (gone.memory.arena != 0) {
    auto& rank = record(gone.rank);
    rank.heap_of(gone.kind).give(gone.memory, round_up(gone.bytes(), heap::alignment));
    sweep_later(rank);
    rank.refused_bytes = 0;
    ranks_to_serve_.push_back(gone.rank);
  }
  allocations_.remove(slot);
}

} // namespace regroup::runtime
