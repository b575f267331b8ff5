#pragma once

#include "runtime/ledger/flow/lease_manager.hpp"
#include "runtime/ledger/parts/readiness_waiters.hpp"

namespace regroup::runtime {

/// Takes an entry whose turn has come to its memory and its workers, and their completions to its
/// commit point and its reply. It owns no state, and writes the entry's progress.
class executor {
public:
  executor(const hardware_facts& hardware, const allocation_table& allocations,
           worker_table& workers, readiness_waiters& waiters, quarantine& held,
           memory_placer& memory, transfer_windows& transfers, team_table& teams,
           attempt_tracker& attempts, gate_keeper& gates, command_encoder& encoder,
           program_runner& programs, retirer& retirement, responder& responses,
           lease_manager& leases)
      : hardware_{hardware}, allocations_{allocations}, workers_{workers}, waiters_{waiters},
        quarantine_{held}, memory_{memory}, transfers_{transfers}, teams_{teams},
        attempts_{attempts}, gates_{gates}, encoder_{encoder}, programs_{programs},
        retirement_{retirement}, responses_{responses}, leases_{leases} {}

  /// Starts an entry that has no blocker left.
  void start(entry& e) {
    if (allocations_.any_lost() && fail_if_input_lost(e))
      return;
    if (!e.awaits_spares || !waiters_.await_spares(e))
      find_memory(e);
  }

  /// Goes on from the entry's turn to its memory, and if that is there to its next stage. An entry
  /// that would write what is in quarantine starts anew after the fence.
  void find_memory(entry& e);

  /// Goes on with what waits for the rank's memory, for its transfer windows, and in its programs.
  void serve_rank(rank_id id);
  /// Launches, as one batch, all that waits for the team and that its window has room for.
  void serve_team(team_id id);

  /// Sends a share of an entry that is `local`. It stays unsent while there is no worker for it.
  void send_local(entry& e, std::uint32_t member);

  void on_finished(worker_id worker, const finished& news);
  void on_returned(worker_id worker, const ticket& which, std::string_view bytes);

private:
  bool fail_if_input_lost(entry& e);
  void dispatch(entry& e);
  void run_locally(entry& e);
  void launch(entry& e, std::uint32_t batch);
  void commit(entry& e);
  rank_id runner_for(const entry& e, std::uint32_t member) const;

  const hardware_facts& hardware_;
  const allocation_table& allocations_;
  worker_table& workers_;
  readiness_waiters& waiters_;
  quarantine& quarantine_;
  memory_placer& memory_;
  transfer_windows& transfers_;
  team_table& teams_;
  attempt_tracker& attempts_;
  gate_keeper& gates_;
  command_encoder& encoder_;
  program_runner& programs_;
  retirer& retirement_;
  responder& responses_;
  lease_manager& leases_;
};

} // namespace regroup::runtime
