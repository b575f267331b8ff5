// Placement: entries get scratch and new allocations from their ranks' arenas, which grow on
// demand.

#include "runtime/ledger/ledger.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace regroup::runtime {
namespace {

/// CUDA maps memory in units of this size.
constexpr std::uint64_t arena_unit = 2 * mib;

/// Arenas grow with the heap, so that a full 80 GiB device takes about 90 descriptors.
std::uint64_t preferred_arena_size(const heap& memory) {
  return round_up(std::clamp(memory.capacity() / 2, 8 * mib, gib), arena_unit);
}

} // namespace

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
    if (const auto& piece = e.shares[member]; piece.needs != 0) {
      ++e.unplaced;
      record(piece.rank).memory_queue.push_back({e.index, member});
      ranks_to_serve_.push_back(piece.rank);
    }
  }
  if (e.unplaced == 0)
    dispatch(e);
}

void ledger::serve_memory(rank_id id) {
  auto& rank = record(id);
  while (!rank.memory_queue.empty()) {
    auto& e = entries_[rank.memory_queue.front().entry];
    auto& piece = e.shares[rank.memory_queue.front().member];
    const bool scratch = e.creates == none;
    if (scratch && piece.needs > settings_.scratch_limit - rank.scratch_used)
      return;
    const auto kind = scratch ? memory_kind::device : allocations_[e.creates].kind;
    const auto block = rank.heap_of(kind).take(piece.needs);
    if (!block) {
      if (grow(id, e, kind, round_up(piece.needs, arena_unit)))
        return;
      continue;
    }
    rank.memory_queue.pop_front();
    rank.refused_bytes = 0;
    (scratch ? piece.scratch : allocations_[e.creates].memory) = *block;
    rank.scratch_used += scratch ? piece.needs : 0;
    if (--e.unplaced == 0)
      dispatch(e);
  }
}

/// Returns whether the queue must now wait. If not, `e` has failed or deserves another try.
bool ledger::grow(rank_id id, entry& e, memory_kind kind, std::uint64_t bytes) {
  auto& rank = record(id);
  if (!rank.up() || rank.growing.arena != 0)
    return true;
  if (rank.refused_bytes != 0 && bytes >= rank.refused_bytes) {
    if (rank.scratch_used != 0)
      return true;
    rank.refused_bytes = 0;
    fail(e, {errc::out_of_memory, id,
             fmt::format("no room for {} more bytes{}: {}", bytes,
                         e.creates == none ? " of scratch" : "", rank.refusal)});
    return false;
  }
  // Whatever is empty is too small, and may be all that stands in the way.
  if (!drop_empty_arenas(id, kind))
    return true;
  const auto& memory = rank.heap_of(kind);
  const auto size = rank.refused_bytes != 0 ? bytes : std::max(bytes, preferred_arena_size(memory));
  const bool host = kind == memory_kind::host;
  const auto limit = host ? settings_.host_buffer_limit : settings_.memory_limit;
  if (limit != 0 && memory.capacity() + size > limit) {
    rank.refused_bytes = size;
    rank.refusal = fmt::format("the rank holds {} bytes, and {} is {}", memory.capacity(),
                               host ? "host_buffer_limit" : "memory_limit", limit);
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

void ledger::on_arena(rank_id id, arena_id arena, std::optional<std::string_view> refusal) {
  auto& rank = record(id);
  if (!awaits_arena(id, arena))
    return;
  const auto wanted = std::exchange(rank.growing, {});
  close_in(rank.local);
  if (refusal) {
    rank.refused_bytes = rank.memory_queue.empty() ? 0 : wanted.bytes;
    rank.refusal = *refusal;
  } else {
    rank.heap_of(wanted.kind).add_arena(arena, wanted.bytes);
    ++arenas_made_;
    sweep_later(rank); // the request that it was for may be gone
  }
  ranks_to_serve_.push_back(id);
}

void ledger::return_scratch(share& piece) {
  if (piece.scratch.arena == 0)
    return;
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
