#pragma once

#include "runtime/ledger/flow/fault_handler.hpp"

namespace regroup::runtime {

/// Tells a worker that is stuck from one that is slow, or that only waits for another. A limit
/// counts from the last progress, so slow work may take any time. The watchdog owns no state.
class watchdog {
public:
  watchdog(const config& settings, const entry_table& entries, worker_table& workers,
           fence_tracker& fences, team_table& teams, attempt_tracker& attempts,
           fault_handler& faults)
      : settings_{settings}, entries_{entries}, workers_{workers}, fences_{fences}, teams_{teams},
        attempts_{attempts}, faults_{faults} {}

  /// Kills the rank's workers that have missed a limit, or that are retired and have finished.
  void check_rank(rank_id id);
  /// Gives up the team's communicators that have missed a limit.
  void check_team(team_id id);
  /// Moves all limits by a time in which the world was not run.
  void postpone_limits(duration span);

private:
  void check_worker(worker_id worker);
  bool has_finished(worker_id worker) const;
  void check_progress(comm_id comm);
  template <class F>
  std::uint64_t oldest_attempt(team_id team, F counts) const;
  std::uint64_t oldest_running(std::span<const worker_id> workers, comm_id except) const;

  const config& settings_;
  const entry_table& entries_;
  worker_table& workers_;
  fence_tracker& fences_;
  team_table& teams_;
  attempt_tracker& attempts_;
  fault_handler& faults_;
};

} // namespace regroup::runtime
