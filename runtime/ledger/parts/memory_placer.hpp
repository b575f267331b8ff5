#pragma once

#include "runtime/ledger/parts/allocation_table.hpp"
#include "runtime/ledger/parts/arena_manager.hpp"
#include "runtime/ledger/parts/entry_table.hpp"
#include "runtime/ledger/parts/quarantine.hpp"

namespace regroup::runtime {

/// Owns the scratch that entries hold, and each rank's queue of entries that wait for memory. The
/// queues are first come, first served. Every rank sees entries in one order, so none can deadlock.
class memory_placer {
public:
  memory_placer(const config& settings, const worker_table& workers, agenda& todo,
                entry_table& entries, allocation_table& allocations, arena_manager& arenas,
                quarantine& held, reply_sink& replies)
      : settings_{settings}, workers_{workers}, todo_{todo}, entries_{entries},
        allocations_{allocations}, arenas_{arenas}, quarantine_{held}, replies_{replies},
        ranks_{settings.ranks} {}

  /// Refuses what would not fit an empty rank. That must not wait for room, with others behind it.
  std::optional<failure> check_fits(rank_id id, memory_kind kind, std::uint64_t bytes) const;
  /// Refuses a job whose scratch would never fit beside its own buffers.
  std::optional<failure> check_scratch_fits(const job& work) const;

  /// Says how much a share needs. It must have no memory yet.
  static void set_need(share& which, std::uint64_t bytes) { which.memory.needed_ = bytes; }

  /// Returns how much memory the allocation takes.
  static std::uint64_t block_bytes(const allocation& whole) {
    return round_up(whole.bytes(), whole.own_arena ? arena_unit : heap::alignment);
  }

  /// Has all workers map an allocation that has its own arena read-only.
  void seal(std::uint32_t slot) {
    if (const auto& whole = allocations_[slot]; whole.memory.arena != 0)
      arenas_.seal(whole.rank, whole.memory.arena);
  }

  /// Gives each share its memory, or queues it. Returns whether the entry has all that it needs.
  bool place_entry(entry& e) {
    e.move_to(stage::placing);
    for (std::uint32_t member = 0; member < e.shares.size(); ++member) {
      if (waits(e.shares[member]))
        place_or_queue(e, member);
    }
    return e.unplaced == 0;
  }

  /// An entry is served when it has all its memory, or when it must fail for a lack of it.
  struct served {
    entry* which = nullptr;
    std::optional<failure> refusal{};
  };

  bool has_waiters(rank_id id) const { return !ranks_[id].queue.empty(); }
  /// Serves the rank's queue up to the next entry that is served, or until the rest must wait.
  served serve_next(rank_id id);
  /// Returns the kind of memory that the rank's first waiter needs, if there is one.
  std::optional<memory_kind> kind_wanted(rank_id id) const;

  void return_scratch(share& which) {
    if (which.memory.scratch_.arena != 0)
      return_scratch({which.rank, std::exchange(which.memory.scratch_, {}), which.memory.needed_});
  }

  /// Makes the block free for other entries, unless it is in quarantine.
  void return_scratch(const scratch_block& block);

  /// Returns whether each share that has scratch could have as much again at once. With `grows`,
  /// the ranks that lack the room are asked for it.
  bool can_renew_scratch(const entry& e, bool grows);
  /// Returns the entry's scratch, which must be in quarantine, and gives it fresh.
  void renew_scratch(entry& e);

  /// Takes the entry out of the queues, and returns all its scratch.
  void withdraw(entry& e) {
    for (auto& each : e.shares) {
      if (e.at() == stage::placing && waits(each))
        leave_queue(each);
      return_scratch(each);
    }
    e.unplaced = 0;
  }

  /// Removes an allocation that no entry uses and gives its memory back, unless it is in
  /// quarantine.
  void free_allocation(std::uint32_t slot);

  std::uint64_t scratch_used(rank_id id) const { return ranks_[id].scratch_used; }

  void check_invariants(entry_list open) const;

private:
  struct rank_placement {
    std::uint64_t scratch_used = 0;
    wait_queue queue;
  };

  /// Returns whether a share of an entry that is `placing` is in its rank's queue.
  static bool waits(const share& which) {
    return which.memory.needed_ != 0 && which.memory.scratch_.arena == 0;
  }

  bool exceeds_scratch_limit(const entry& e, const share& which) const {
    return !e.is(request_kind::allocate) &&
           which.memory.needed_ > settings_.scratch_limit - scratch_used(which.rank);
  }

  bool needs_own_arena(const entry& e) const {
    return e.is(request_kind::allocate) && allocations_[e.job.new_slot()].own_arena;
  }

  void place_or_queue(entry& e, std::uint32_t member);
  bool place_share(const entry& e, share& which);
  void leave_queue(share& which);

  const config& settings_;
  const worker_table& workers_;
  agenda& todo_;
  entry_table& entries_;
  allocation_table& allocations_;
  arena_manager& arenas_;
  quarantine& quarantine_;
  reply_sink& replies_;

  per_rank<rank_placement> ranks_;
};

} // namespace regroup::runtime
