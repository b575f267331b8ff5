#pragma once

#include "runtime/ledger/flow/executor.hpp"
#include "runtime/ledger/records/renumbering.hpp"

namespace regroup::runtime {

/// Moves a collective or a program that has lost members to the team of the survivors. It owns no
/// state.
class shrinker {
public:
  shrinker(const hardware_facts& hardware, const worker_table& workers, memory_placer& memory,
           allocation_table& allocations, dependency_tracker& dependencies,
           barrier_tracker& barriers, suspect_queue& suspects, team_table& teams,
           attempt_tracker& attempts, program_runner& programs, retirer& retirement,
           responder& responses, executor& execution)
      : hardware_{hardware}, workers_{workers}, memory_{memory}, allocations_{allocations},
        dependencies_{dependencies}, barriers_{barriers}, suspects_{suspects}, teams_{teams},
        attempts_{attempts}, programs_{programs}, retirement_{retirement}, responses_{responses},
        execution_{execution} {}

  /// Leaves out the members that are down or absent, or fails the entry if it cannot do without
  /// them. No worker may hold the entry. Returns whether there were any such members.
  bool shrink(entry& e);

private:
  void withdraw(entry& e, renumbering members);
  void mark_losses(const entry& e, renumbering members);
  void drop_members(entry& e, renumbering members);

  const hardware_facts& hardware_;
  const worker_table& workers_;
  memory_placer& memory_;
  allocation_table& allocations_;
  dependency_tracker& dependencies_;
  barrier_tracker& barriers_;
  suspect_queue& suspects_;
  team_table& teams_;
  attempt_tracker& attempts_;
  program_runner& programs_;
  retirer& retirement_;
  responder& responses_;
  executor& execution_;
};

} // namespace regroup::runtime
