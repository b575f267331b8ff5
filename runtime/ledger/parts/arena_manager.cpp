#include "runtime/ledger/parts/arena_manager.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace regroup::runtime {
namespace {

/// Arenas grow with the heap, so that a full 80 GiB device takes about 90 descriptors.
std::uint64_t preferred_arena_size(const heap& memory) {
  return round_up(std::clamp(memory.capacity() / 2, 8 * mib, gib), arena_unit);
}

} // namespace

std::pair<std::string_view, std::uint64_t> limit_on(const config& settings, memory_kind kind) {
  if (kind == memory_kind::host)
    return {"host_buffer_limit", settings.host_buffer_limit};
  return {"memory_limit", settings.memory_limit};
}

arena_manager::growth arena_manager::grow(rank_id id, memory_kind kind, std::uint64_t bytes,
                                          std::uint64_t tag, bool scratch_taken, bool whole) {
  auto& rank = ranks_[id];
  if (!workers_[id].up() || rank.growing.arena != 0)
    return growth::wait;
  if (rank.refused_bytes != 0 && bytes >= rank.refused_bytes) {
    if (scratch_taken && kind == memory_kind::device && !rank.refused_for_good)
      return growth::wait;
    forget_refusal(id);
    return growth::refused;
  }
  // Whatever is empty is too small, and may be all that stands in the way.
  if (!drop_empty_arenas(id, kind))
    return growth::wait;
  const auto& memory = rank.heap_of(kind);
  const auto size =
      whole || rank.refused_bytes != 0 ? bytes : std::max(bytes, preferred_arena_size(memory));
  const auto [name, limit] = limit_on(settings_, kind);
  if (limit != 0 && memory.capacity() + size > limit) {
    rank.refused_bytes = size;
    rank.refusal_cause =
        fmt::format("the rank holds {} bytes, and {} is {}", memory.capacity(), name, limit);
    rank.refused_for_good = false;
    return growth::retry;
  }
  begin_growth(id, {0, size, kind, size == bytes, tag});
  return growth::wait;
}

void arena_manager::try_to_grow(rank_id id, std::uint64_t bytes) {
  auto& rank = ranks_[id];
  const auto size = round_up(bytes, arena_unit);
  const auto limit = settings_.memory_limit;
  if (!workers_[id].up() || rank.growing.arena != 0 ||
      (limit != 0 && rank.device.capacity() + size > limit))
    return;
  begin_growth(id, {.bytes = size});
}

void arena_manager::begin_growth(rank_id id, create_arena wanted) {
  wanted.arena = ++last_arena_;
  workers_.begin_local_work(id);
  commands_.send(id, ranks_[id].growing = wanted, {});
}

/// Returns the arena that the worker has answered for.
create_arena arena_manager::end_growth(rank_id id) {
  workers_.end_local_work(workers_.current(id));
  todo_.serve_rank_later(id);
  return std::exchange(ranks_[id].growing, {});
}

void arena_manager::on_created(rank_id id, arena_id arena) {
  if (!awaits(id, arena))
    return;
  const auto made = end_growth(id);
  ranks_[id].heap_of(made.kind).add_arena(arena, made.bytes);
  ++arena_changes_;
  sweep_later(id); // The request that the arena was for may be gone.
}

void arena_manager::on_refused(rank_id id, const arena_refused& news, std::string_view cause,
                               std::optional<memory_kind> wanted) {
  if (!awaits(id, news.arena))
    return;
  const auto refused = end_growth(id);
  auto& rank = ranks_[id];
  // The request that the arena was for may be gone, and the next may want the other kind of memory.
  rank.refused_bytes = wanted == refused.kind ? refused.bytes : 0;
  rank.refusal_cause = cause;
  rank.refused_for_good = news.for_good != 0;
}

void arena_manager::on_dropped(rank_id id, arena_id arena) {
  auto& mapped = ranks_[id].mapped;
  const auto held = mapped.find(arena);
  if (held == mapped.end() || ranks_[held->second].device.arenas().contains(arena))
    return;
  todo_.serve_rank_later(held->second);
  mapped.erase(held);
  workers_.end_local_work(workers_.current(id));
}

/// Returns whether their memory is free, which it is not while another rank's worker maps it.
bool arena_manager::drop_empty_arenas(rank_id id, memory_kind kind) {
  auto& memory = ranks_[id].heap_of(kind);
  drop(id, memory.remove_empty_arenas());
  const auto has_dropped = [&](const peer_arenas& held) {
    return std::ranges::any_of(held, [&](const auto& each) {
      return each.second == id && !memory.arenas().contains(each.first);
    });
  };
  return kind == memory_kind::host || std::ranges::none_of(ranks_, [&](const rank_arenas& other) {
           return has_dropped(other.mapped) ||
                  std::ranges::any_of(other.mapped_by_lost,
                                      [&](const auto& lost) { return has_dropped(lost.second); });
         });
}

void arena_manager::drop(rank_id id, std::span<const arena_id> arenas) {
  for (const auto arena : arenas) {
    commands_.send(id, drop_arena{arena}, {});
    for (rank_id other = 0; other < ranks_.size(); ++other) {
      if (ranks_[other].mapped.contains(arena)) {
        workers_.begin_local_work(other);
        commands_.send(other, drop_arena{arena}, {});
      }
    }
  }
}

void arena_manager::sweep(rank_id id) {
  auto& rank = ranks_[id];
  if (!clock_.due(rank.sweep_at))
    return;
  rank.sweep_at = never;
  for (auto* memory : {&rank.device, &rank.host}) {
    drop(id, memory->remove_unused_arenas());
    if (memory->has_empty_arenas())
      sweep_later(id);
  }
}

void arena_manager::map_new_peer_arenas(rank_id id) {
  for (rank_id owner = 0; owner < ranks_.size(); ++owner) {
    if (owner == id || ranks_[owner].arenas_missing)
      continue;
    for (const auto& [arena, bytes] : ranks_[owner].device.arenas()) {
      if (ranks_[id].mapped.emplace(arena, owner).second)
        commands_.send(id, map_arena{arena, bytes}, {});
    }
  }
}

void arena_manager::worker_ready(rank_id id) {
  arena_changes_ += std::exchange(ranks_[id].arenas_missing, false) ? 1U : 0U;
  for (const auto kind : {memory_kind::device, memory_kind::host}) {
    for (const auto& [arena, bytes] : heap_of(id, kind).arenas())
      commands_.send(id, map_arena{arena, bytes, kind}, {});
  }
}

void arena_manager::worker_leaves(rank_id id) {
  auto& rank = ranks_[id];
  if (rank.growing.arena != 0)
    end_growth(id);
  rank.peers_mapped_at = 0;
  rank.mapped_by_lost[workers_[id].generation] = std::exchange(rank.mapped, {});
}

void arena_manager::worker_exited(rank_id id, generation_id generation) {
  if (const auto held = ranks_[id].mapped_by_lost.extract(generation)) {
    for (const auto& [arena, owner] : held.mapped())
      todo_.serve_rank_later(owner);
  }
}

void arena_manager::check_invariants() const {
  for (rank_id id = 0; id < ranks_.size(); ++id) {
    const auto& rank = ranks_[id];
    rank.device.check_invariants();
    rank.host.check_invariants();
    ensure(workers_[id].up() || (rank.growing.arena == 0 && rank.mapped.empty()),
           "only a live worker creates or maps arenas");
  }
}

} // namespace regroup::runtime
