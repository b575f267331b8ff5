#pragma once

#include "runtime/ledger/parts/ledger_clock.hpp"
#include "runtime/link/protocol.hpp"

#include <regroup/config.hpp>

#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

namespace regroup::runtime {

/// Owns the confirmations that fences wait for: that a live worker has drained and closed a
/// communicator which was given up, and that a lost worker has exited.
class fence_tracker {
public:
  fence_tracker(const config& settings, ledger_clock& time) : settings_{settings}, clock_{time} {}

  /// The worker is being told to give up `comm`. No worker has been sent an attempt later than
  /// `last_attempt`.
  void expect_drain(worker_id worker, comm_id comm, std::uint64_t last_attempt);
  /// Returns whether the worker owed that confirmation.
  bool note_drained(worker_id worker, comm_id comm) { return confirm(drains_, worker, comm); }
  void note_closed(worker_id worker, comm_id comm) { confirm(closes_, worker, comm); }

  /// The worker is lost, so it owes nothing but its exit.
  void expect_exit(worker_id worker);
  /// Returns whether that exit was expected.
  bool note_exit(worker_id worker) { return exits_.erase(worker) != 0; }
  std::optional<worker_id> oldest_expected_exit(rank_id id) const;

  bool expects_reports() const { return !drains_.empty() || !closes_.empty(); }
  /// Returns whether the rank's old communicators and lost workers have let go of all they held.
  bool all_released(rank_id id) const;
  bool expects_drain(worker_id worker) const { return drains_.contains(worker); }
  bool expects_drain(worker_id worker, comm_id comm) const;
  bool expects_exit(worker_id worker) const { return exits_.contains(worker); }

  // A worker must drain within `fence_grace`, and then close within `start_limit`.

  bool any_drain_due(worker_id worker) { return overdue(drains_, worker); }
  /// Gives more time to the drains that are due and are behind the attempt `oldest_running`.
  void extend_drains_behind(worker_id worker, std::uint64_t oldest_running);
  /// Returns whether a drain is overdue, and remembers that for `take_missed_drain`.
  bool misses_drain(worker_id worker);
  bool misses_close(worker_id worker) { return overdue(closes_, worker); }
  /// Returns whether the rank's last worker was killed for not draining, and forgets it.
  bool take_missed_drain(rank_id id) { return missed_drains_.erase(id) != 0; }
  void postpone_limits(duration span);

private:
  struct confirmation {
    comm_id comm{};
    time_point due{};
    /// This was the last attempt that had been sent to any worker when `comm` was given up.
    std::uint64_t last_attempt = 0;
  };

  /// No list is empty.
  using confirmations = std::map<worker_id, std::vector<confirmation>>;

  static bool confirm(confirmations& owed, worker_id worker, comm_id comm);
  bool overdue(const confirmations& owed, worker_id worker);

  const config& settings_;
  ledger_clock& clock_;

  confirmations drains_;
  confirmations closes_;
  std::set<worker_id> exits_;
  std::set<rank_id> missed_drains_;
};

} // namespace regroup::runtime
