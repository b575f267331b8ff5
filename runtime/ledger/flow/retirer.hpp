#pragma once

#include "runtime/ledger/parts/actor_calls.hpp"
#include "runtime/ledger/parts/barrier_tracker.hpp"
#include "runtime/ledger/parts/memory_placer.hpp"
#include "runtime/ledger/parts/program_runner.hpp"
#include "runtime/ledger/parts/suspect_queue.hpp"
#include "runtime/ledger/parts/transfer_windows.hpp"

namespace regroup::runtime {

/// Calls `visit` with each region that is lost if an entry that has started fails now.
template <class F>
void for_each_exposed(const entry& e, F visit) {
  if (e.is_program()) {
    for (const auto& used : e.job.program->uses) {
      if (e.job.program->exposes(used))
        visit(used.bytes);
    }
    return;
  }
  for (std::size_t i = 0; i < e.job.io.size(); ++i) {
    const auto& used = e.job.io[i];
    const bool released = e.shares[i % e.shares.size()].state == share::phase::idle;
    if (!used.output.empty() &&
        (e.abandoned() ? !released : e.is(request_kind::collective) && !used.staged))
      visit(used.output);
  }
}

/// Gives back all that an answered entry holds, and notes what has become of its outputs. It owns
/// no state.
class retirer {
public:
  retirer(const hardware_facts& hardware, const worker_table& workers, entry_table& entries,
          allocation_table& allocations, dependency_tracker& dependencies,
          barrier_tracker& barriers, suspect_queue& suspects, memory_placer& memory,
          transfer_windows& transfers, team_table& teams, attempt_tracker& attempts,
          program_runner& programs, actor_calls& calls)
      : hardware_{hardware}, workers_{workers}, entries_{entries}, allocations_{allocations},
        dependencies_{dependencies}, barriers_{barriers}, suspects_{suspects}, memory_{memory},
        transfers_{transfers}, teams_{teams}, attempts_{attempts}, programs_{programs},
        calls_{calls} {}

  /// Removes an entry that is answered, and that no worker can write for.
  void retire(entry& e);

  /// Lets go of the ranks on which a committed entry has taken effect, or on which a program has
  /// been restored, so that one rank that is down does not hold up the buffers of the others.
  void release_finished_shares(entry& e);

  /// Acts on any news of a program that has failed, and retires it as soon as it can.
  void wind_down_program(entry& e);

  /// Takes an entry out of its queue or window, and returns its scratch.
  void withdraw(entry& e);

private:
  void note_outputs(const entry& e, std::size_t member);

  const hardware_facts& hardware_;
  const worker_table& workers_;
  entry_table& entries_;
  allocation_table& allocations_;
  dependency_tracker& dependencies_;
  barrier_tracker& barriers_;
  suspect_queue& suspects_;
  memory_placer& memory_;
  transfer_windows& transfers_;
  team_table& teams_;
  attempt_tracker& attempts_;
  program_runner& programs_;
  actor_calls& calls_;
};

} // namespace regroup::runtime
