#pragma once

#include "runtime/ledger/containers/heap.hpp"
#include "runtime/ledger/containers/per_rank.hpp"
#include "runtime/ledger/parts/agenda.hpp"
#include "runtime/ledger/parts/worker_table.hpp"
#include "runtime/ledger/sinks.hpp"

#include <map>
#include <string>

namespace regroup::runtime {

/// Returns the name and value of the setting that bounds a rank's memory of one kind. The value 0
/// stands for no limit.
std::pair<std::string_view, std::uint64_t> limit_on(const config& settings, memory_kind kind);

/// Owns each rank's arenas: their heaps, their growth on demand, their removal when they are idle,
/// and which other ranks' workers map them.
class arena_manager {
public:
  arena_manager(const config& settings, ledger_clock& time, agenda& todo, worker_table& workers,
                command_sink& commands)
      : settings_{settings}, clock_{time}, todo_{todo}, workers_{workers}, commands_{commands},
        ranks_{settings.ranks} {}

  const heap& heap_of(rank_id id, memory_kind kind) const { return ranks_[id].heap_of(kind); }
  /// Returns the arena that the rank's worker is creating, whose id is 0 if there is none.
  const create_arena& growing(rank_id id) const { return ranks_[id].growing; }
  bool awaits(rank_id id, arena_id arena) const { return arena != 0 && arena == growing(id).arena; }

  bool has_room(rank_id id, std::uint64_t bytes) { return ranks_[id].device.has_room(bytes); }

  /// With `whole`, the block is all of an arena.
  std::optional<place> take(rank_id id, memory_kind kind, std::uint64_t bytes, bool whole) {
    auto& memory = ranks_[id].heap_of(kind);
    const auto block = whole ? memory.take_arena(bytes) : memory.take(bytes);
    if (block)
      forget_refusal(id);
    return block;
  }

  void give(rank_id id, memory_kind kind, place block, std::uint64_t bytes) {
    ranks_[id].heap_of(kind).give(block, bytes);
    sweep_later(id);
    forget_refusal(id);
  }

  /// Drops an arena that was taken whole. It may be sealed, so it is not used again.
  void give_whole(rank_id id, arena_id arena) {
    ranks_[id].device.remove_taken_arena(arena);
    drop(id, {&arena, 1});
    forget_refusal(id);
  }

  void seal(rank_id id, arena_id arena) { commands_.send(id, seal_arena{arena}, {}); }

  enum class growth : std::uint8_t {
    /// The rank is served again when there is news.
    wait,
    /// The arena was too large, and a smaller one may do.
    retry,
    /// The memory cannot be had, for the reason in `refusal_cause`.
    refused,
  };

  /// Tries to get an arena of at least `bytes` for the request with this tag. While
  /// `scratch_taken`, a refusal is not final, since that scratch will come back. With `whole`, the
  /// arena is no larger.
  growth grow(rank_id id, memory_kind kind, std::uint64_t bytes, std::uint64_t tag,
              bool scratch_taken, bool whole);
  /// Asks for a device arena that nothing depends on, if the rank can have one as it is.
  void try_to_grow(rank_id id, std::uint64_t bytes);
  const std::string& refusal_cause(rank_id id) const { return ranks_[id].refusal_cause; }
  void forget_refusal(rank_id id) { ranks_[id].refused_bytes = 0; }

  void on_created(rank_id id, arena_id arena);
  /// `wanted` is the kind of memory that the rank's first waiter needs now, if there is a waiter.
  void on_refused(rank_id id, const arena_refused& news, std::string_view cause,
                  std::optional<memory_kind> wanted);
  void on_dropped(rank_id id, arena_id arena);

  /// Drops the rank's arenas that have been empty for `arena_idle_limit`.
  void sweep(rank_id id);

  /// Has the worker map all other ranks' arenas. Only a worker that runs segments of collectives
  /// maps them, and only from then on.
  void map_peers(rank_id id) {
    if (std::exchange(ranks_[id].peers_mapped_at, arena_changes_) != arena_changes_)
      map_new_peer_arenas(id);
  }

  /// Has a new worker map its rank's own arenas.
  void worker_ready(rank_id id);
  /// The rank's current worker is about to be lost or retired.
  void worker_leaves(rank_id id);
  void worker_exited(rank_id id, generation_id generation);
  /// The rank's arenas keep their layout, but do not exist until it has a worker again.
  void memory_lost(rank_id id) { ranks_[id].arenas_missing = true; }

  void check_invariants() const;

private:
  /// This maps arenas to the ranks that own them.
  using peer_arenas = std::map<arena_id, rank_id>;

  struct rank_arenas {
    heap device;
    heap host;
    create_arena growing{};
    /// An arena of this size has just been refused, unless the size is 0.
    std::uint64_t refused_bytes = 0;
    std::string refusal_cause;
    /// Scratch that is given back would not help.
    bool refused_for_good = false;
    bool arenas_missing = false;
    time_point sweep_at = never;
    /// The rank's worker maps these, and lost workers map theirs until they have exited.
    peer_arenas mapped;
    std::map<generation_id, peer_arenas> mapped_by_lost;
    /// This was `arena_changes_` when the worker was last told of its peers' arenas.
    std::uint64_t peers_mapped_at = 0;

    heap& heap_of(memory_kind kind) { return kind == memory_kind::host ? host : device; }
    const heap& heap_of(memory_kind kind) const {
      return kind == memory_kind::host ? host : device;
    }
  };

  void sweep_later(rank_id id) {
    if (auto& rank = ranks_[id]; rank.sweep_at == never)
      rank.sweep_at = clock_.wake_after(settings_.arena_idle_limit);
  }

  void begin_growth(rank_id id, create_arena wanted);
  create_arena end_growth(rank_id id);
  bool drop_empty_arenas(rank_id id, memory_kind kind);
  void drop(rank_id id, std::span<const arena_id> arenas);
  void map_new_peer_arenas(rank_id id);

  const config& settings_;
  ledger_clock& clock_;
  agenda& todo_;
  worker_table& workers_;
  command_sink& commands_;

  per_rank<rank_arenas> ranks_;
  arena_id last_arena_ = 0;
  /// This counts the times that arenas have been made, or made again after a loss.
  std::uint64_t arena_changes_ = 0;
};

} // namespace regroup::runtime
