#pragma once

#include "runtime/ledger/flow/replayer.hpp"

namespace regroup::runtime {

/// Decides what the loss of a communicator, a worker, a rank or a rank's memory means for the open
/// entries. It owns no state. The loss of a rank looks at all that is open, and the others only at
/// what has been launched.
class fault_handler {
public:
  fault_handler(const hardware_facts& hardware, const requester_table& requesters, agenda& todo,
                entry_table& entries, worker_table& workers, fence_tracker& fences,
                readiness_waiters& waiters, suspect_queue& suspects, arena_manager& arenas,
                team_table& teams, standby_set& standby, attempt_tracker& attempts,
                gate_keeper& gates, program_runner& programs, retirer& retirement,
                responder& responses, executor& execution, shrinker& shrinking, replayer& replays,
                command_sink& commands)
      : hardware_{hardware}, requesters_{requesters}, todo_{todo}, entries_{entries},
        workers_{workers}, fences_{fences}, waiters_{waiters}, suspects_{suspects}, arenas_{arenas},
        teams_{teams}, standby_{standby}, attempts_{attempts}, gates_{gates}, programs_{programs},
        retirement_{retirement}, responses_{responses}, execution_{execution},
        shrinking_{shrinking}, replays_{replays}, commands_{commands} {}

  void on_instruction_failed(worker_id worker, const instruction_failed& news,
                             std::string_view cause);
  /// Gives up a communicator for a failure that may have no dead worker behind it.
  void communicator_failed(comm_id comm, rank_id reporter, const std::string& cause,
                           shortage lacks = shortage::none);

  /// The rank must not be down. If it has a worker, that is retired.
  void worker_ready(worker_id worker, generation_id standby);
  /// Does nothing unless the worker is live or on standby.
  void lose_worker(worker_id worker, fault_reason reason);
  void kill_worker(worker_id worker, exit_cause why);
  void worker_exited(worker_id worker, const exit_cause& end);

  void rank_down(rank_id id, std::string cause);
  /// Returns whether the rank was down.
  bool revive_rank(rank_id id);

  /// Loses the workers of ranks whose device memory is lost, and gives up what needed that memory.
  void lose_memory(std::span<const rank_id> ranks, const std::string& cause);
  /// Ends the wait of failed entries whose staged results or backups were in memory that is lost.
  void drop_lost_shares();

private:
  void cut_off(comm_id comm, rank_id culprit, const std::string& cause);
  bool needs_worker(comm_id comm, worker_id worker);
  void charge_death(entry& e, share& held, std::uint32_t user_shares);
  void lose_workers_of(rank_id id, fault_reason reason);
  bool can_shrink(const entry& e) const;
  bool needs_rank(const entry& e, rank_id id) const;
  void drop_lost_shares(entry& e);

  const hardware_facts& hardware_;
  const requester_table& requesters_;
  agenda& todo_;
  entry_table& entries_;
  worker_table& workers_;
  fence_tracker& fences_;
  readiness_waiters& waiters_;
  suspect_queue& suspects_;
  arena_manager& arenas_;
  team_table& teams_;
  standby_set& standby_;
  attempt_tracker& attempts_;
  gate_keeper& gates_;
  program_runner& programs_;
  retirer& retirement_;
  responder& responses_;
  executor& execution_;
  shrinker& shrinking_;
  replayer& replays_;
  command_sink& commands_;
};

} // namespace regroup::runtime
