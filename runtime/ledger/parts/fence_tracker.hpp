#pragma once

#include "runtime/ledger/containers/per_rank.hpp"
#include "runtime/ledger/parts/ledger_clock.hpp"
#include "runtime/link/protocol.hpp"

#include <regroup/config.hpp>

#include <optional>
#include <set>
#include <utility>
#include <vector>

namespace regroup::runtime {

/// Owns the confirmations that fences wait for: that a live worker has drained and closed a
/// communicator which was given up, and that a lost worker has exited.
class fence_tracker {
public:
  fence_tracker(const config& settings, ledger_clock& time)
      : settings_{settings}, clock_{time}, ranks_{settings.ranks} {}

  /// The rank's worker is being told to give up `comm`. No worker has been sent an attempt later
  /// than `last_attempt`.
  void expect_drain(rank_id id, comm_id comm, std::uint64_t last_attempt);
  /// Returns whether the worker owed that confirmation.
  bool note_drained(rank_id id, comm_id comm);
  void note_closed(rank_id id, comm_id comm);

  /// The worker is lost, so it owes nothing but its exit.
  void expect_exit(rank_id id, generation_id generation);
  /// Returns whether that exit was expected.
  bool note_exit(rank_id id, generation_id generation) {
    return ranks_[id].exits.erase(generation) != 0;
  }
  std::optional<generation_id> oldest_expected_exit(rank_id id) const;

  bool expects_reports(rank_id id) const {
    return !ranks_[id].drains.empty() || !ranks_[id].closes.empty();
  }
  /// Returns whether the rank's old communicators and lost workers have let go of all they held.
  bool all_released(rank_id id) const {
    return ranks_[id].closes.empty() && ranks_[id].exits.empty();
  }
  bool expects_drain(rank_id id, comm_id comm) const;
  bool expects_exit(rank_id id, generation_id generation) const {
    return ranks_[id].exits.contains(generation);
  }

  // A worker must drain within `fence_grace`, and then close within `start_limit`.

  bool any_drain_due(rank_id id) const;
  /// Gives more time to the drains that are due and are behind the attempt `oldest_running`.
  void extend_drains_behind(rank_id id, std::uint64_t oldest_running);
  /// Returns whether a drain is overdue, and remembers that for `take_missed_drain`.
  bool misses_drain(rank_id id);
  bool misses_close(rank_id id) { return overdue(ranks_[id].closes); }
  /// Returns whether the rank's last worker was killed for not draining, and forgets it.
  bool take_missed_drain(rank_id id) { return std::exchange(ranks_[id].missed_drain, false); }
  void postpone_limits(duration span);

private:
  struct confirmation {
    comm_id comm{};
    time_point due{};
    /// This was the last attempt that had been sent to any worker when `comm` was given up.
    std::uint64_t last_attempt = 0;
  };

  struct rank_fences {
    std::vector<confirmation> drains;
    std::vector<confirmation> closes;
    std::set<generation_id> exits;
    bool missed_drain = false;
  };

  bool overdue(const std::vector<confirmation>& owed);

  const config& settings_;
  ledger_clock& clock_;

  per_rank<rank_fences> ranks_;
};

} // namespace regroup::runtime
