#pragma once

#include "runtime/ledger/flow/shrinker.hpp"

namespace regroup::runtime {

/// Takes the shares that a fault has cut off through their fence, and sends them again. It owns no
/// state.
///
/// Queued work goes on writing after its worker has been killed or its communicator aborted. So a
/// share stays `sent`, and its entry keeps its claims and its scratch, until its worker has exited
/// or has confirmed that it has drained.
class replayer {
public:
  replayer(const worker_table& workers, const suspect_queue& suspects, fence_tracker& fences,
           team_table& teams, attempt_tracker& attempts, retirer& retirement, responder& responses,
           executor& execution, shrinker& shrinking)
      : workers_{workers}, suspects_{suspects}, fences_{fences}, teams_{teams}, attempts_{attempts},
        retirement_{retirement}, responses_{responses}, execution_{execution},
        shrinking_{shrinking} {}

  void on_drained(rank_id id, comm_id comm);
  void on_exited(rank_id id, generation_id generation, const exit_cause& end);

  /// Sends or queues what is left of an entry, if nothing holds it back.
  void resume(entry& e);
  /// Resumes all entries whose shares may have been waiting for a worker.
  void resume_unsent();

  void check_invariants(entry_list open) const;

private:
  void close_fence(entry& e, share& which);

  const worker_table& workers_;
  const suspect_queue& suspects_;
  fence_tracker& fences_;
  team_table& teams_;
  attempt_tracker& attempts_;
  retirer& retirement_;
  responder& responses_;
  executor& execution_;
  shrinker& shrinking_;
};

} // namespace regroup::runtime
