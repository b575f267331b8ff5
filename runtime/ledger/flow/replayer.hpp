#pragma once

#include "runtime/ledger/flow/shrinker.hpp"

namespace regroup::runtime {

/// Takes the shares that a fault has cut off from their workers, and sends them again. It owns no
/// state.
///
/// Queued work goes on writing after its worker has been killed or its communicator aborted. So a
/// share stays `sent`, and its entry keeps its claims and its scratch, until its worker has exited
/// or has confirmed that it has drained. An exit takes long, so an entry that would wait for one
/// goes on at once if the quarantine can hold all that the late writes may reach.
class replayer {
public:
  replayer(const hardware_facts& hardware, const worker_table& workers,
           const suspect_queue& suspects, entry_table& entries, dependency_tracker& dependencies,
           fence_tracker& fences, quarantine& held, memory_placer& memory, team_table& teams,
           attempt_tracker& attempts, flight_recorder& recorder, retirer& retirement,
           responder& responses, executor& execution, shrinker& shrinking)
      : hardware_{hardware}, workers_{workers}, suspects_{suspects}, entries_{entries},
        dependencies_{dependencies}, fences_{fences}, quarantine_{held}, memory_{memory},
        teams_{teams}, attempts_{attempts}, recorder_{recorder}, retirement_{retirement},
        responses_{responses}, execution_{execution}, shrinking_{shrinking} {}

  void on_drained(worker_id worker, comm_id comm);
  void on_exited(worker_id worker, const exit_cause& end);

  /// Sends or queues what is left of an entry, if nothing holds it back.
  void resume(entry& e);
  /// Resumes all entries that may have been waiting for a worker, or for fresh scratch.
  void resume_launched();

  void check_invariants(entry_list open) const;

private:
  void go_on_fenced(entry& e);
  void try_quarantine(entry& e);
  void release(const std::vector<quarantine::held_back>& released);

  const hardware_facts& hardware_;
  const worker_table& workers_;
  const suspect_queue& suspects_;
  entry_table& entries_;
  dependency_tracker& dependencies_;
  fence_tracker& fences_;
  quarantine& quarantine_;
  memory_placer& memory_;
  team_table& teams_;
  attempt_tracker& attempts_;
  flight_recorder& recorder_;
  retirer& retirement_;
  responder& responses_;
  executor& execution_;
  shrinker& shrinking_;
};

} // namespace regroup::runtime
