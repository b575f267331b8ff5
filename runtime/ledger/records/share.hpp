#pragma once

#include "runtime/ledger/containers/wait_queue.hpp"
#include "runtime/ledger/ids.hpp"
#include "runtime/link/protocol.hpp"

#include <optional>

namespace regroup::runtime {

/// The memory that a share needs before its entry can start: scratch, or a new allocation's. Only
/// `memory_placer` changes it.
class share_memory {
public:
  std::uint64_t needed() const { return needed_; }
  /// The scratch is in arena 0 while the share has none.
  place scratch() const { return scratch_; }

private:
  friend class memory_placer;

  std::uint64_t needed_ = 0;
  place scratch_{};
  /// This is the share's position while it waits for the memory.
  wait_queue::position position_{};
};

/// What barriers know of a share. Only `barrier_tracker` sees it.
class share_barrier {
  friend class barrier_tracker;

  /// The share came in this period. It is 0 unless the share counts as unfinished on its rank.
  period_id period_ = 0;
  /// A flush's share has a position while it waits for its rank.
  std::optional<wait_queue::position> position_{};
};

/// A gate is `absent` again once the ledger knows that the worker has passed it.
enum class gate_state : std::uint8_t { absent, open, closed };

/// A share is what one member has to do for an entry. On an engine that `runs_segments` the first
/// shares also stand for the slices of the work, each of which touches the memory of all members.
struct share {
  enum class phase : std::uint8_t {
    /// The member has nothing to do, or nothing more.
    idle,
    unsent,
    /// A worker holds the share. Only `attempt_tracker` enters this phase.
    sent,
    done
  };

  rank_id rank = no_rank;
  phase state = phase::idle;
  /// In a join, the rank has not arrived. In any other entry, it is left out at the next shrink.
  bool absent = false;
  /// The share has users' code in this pass. `program_runner` sets this.
  bool user_code = false;
  /// `gate_keeper` says here what has become of the gate of a share that is `sent`.
  gate_state gate = gate_state::absent;
  /// The member takes part in this many operations, or in a program in this many steps of the pass.
  std::uint32_t commands = 0;

  // `attempt_tracker` writes these. They say who holds a share that is `sent`.

  /// When the runner was lost, it held this many shares with users' code.
  std::uint32_t user_shares_held = 0;
  worker_id runner{};
  /// The attempt is 0 until the share has been sent in this pass, or since the commit point.
  std::uint64_t attempt = 0;

  share_memory memory{};
  share_barrier barrier{};

  bool held_by(worker_id worker) const { return state == phase::sent && runner == worker; }
};

} // namespace regroup::runtime
