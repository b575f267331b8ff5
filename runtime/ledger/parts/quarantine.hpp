#pragma once

#include "runtime/ledger/containers/range_set.hpp"
#include "runtime/ledger/parts/dependency_tracker.hpp"
#include "runtime/ledger/parts/fence_tracker.hpp"

#include <set>
#include <unordered_map>

namespace regroup::runtime {

struct scratch_block {
  rank_id rank = no_rank;
  place at{};
  std::uint64_t bytes = 0;
};

/// What the workers of an attempt that was cut off can still do to memory.
enum class late_writes : std::uint8_t {
  /// They can write to nothing, or only to scratch.
  private_to_attempt,
  /// They can only write what the replay writes, for as long as the attempt's inputs stand.
  repeat_the_result,
  harmful,
};

/// `runs_segments` is the engine's. The entry must be `fencing` or `local`.
late_writes late_writes_of(const entry& e, bool runs_segments);

/// Owns the memory that attempts which were cut off can still touch, so that their entries need not
/// wait for the fence. None of it is reused until then, and where late writes repeat the result,
/// nothing else may write what the attempt reads or writes.
class quarantine {
public:
  /// This has waited for a fence. Another may still hold any of it.
  struct held_back {
    std::vector<scratch_block> scratch;
    /// These allocations have been vacated.
    std::vector<std::uint32_t> slots;
    /// These entries have been blocked.
    std::vector<entry_ref> writers;
    /// These entries have had an attempt behind the fence.
    std::vector<entry_ref> entries;
  };

  /// Holds the entry's memory until each of `workers` has exited, or has drained `comm`.
  void add(const entry& e, late_writes writes, comm_id comm, std::span<const worker_id> workers);

  // Each of these returns whether it has taken its argument, which comes back in a `held_back`.

  bool keeps(const scratch_block& block) { return !fences_.empty() && keep(block); }
  bool keeps_allocation(std::uint32_t slot);
  bool blocks(entry& e) { return !fences_.empty() && block_writer(e); }

  /// Notes that the worker has drained `comm`, or with none that it has exited. Returns what has
  /// waited for the fences that this closes.
  std::vector<held_back> confirm(worker_id worker, std::optional<comm_id> comm);

  /// Returns the scratch that no entry has any more.
  std::vector<scratch_block> kept_scratch() const;
  void check_invariants(const fence_tracker& confirmations) const;

private:
  /// There is one for each communicator that was cut off, and one for each lost worker's local
  /// work.
  struct fence {
    comm_id comm{};
    std::set<worker_id> workers{};
    std::set<place> scratch{};
    /// For each allocation that the attempts touch, this has the bytes that nothing may write.
    std::unordered_map<std::uint32_t, range_set> allocations{};
    held_back waiting{};
  };

  bool keep(const scratch_block& block);
  bool block_writer(entry& e);

  std::vector<fence> fences_;
};

} // namespace regroup::runtime
