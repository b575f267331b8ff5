#pragma once

#include "runtime/ledger/flow/shrinker.hpp"

namespace regroup::runtime {

/// Makes an entry of a draft, with its deadline and its place behind earlier entries. It owns no
/// state.
class admission {
public:
  admission(const worker_table& workers, const allocation_table& allocations, ledger_clock& time,
            entry_table& entries, requester_table& requesters, dependency_tracker& dependencies,
            barrier_tracker& barriers, team_table& teams, actor_calls& calls, responder& responses,
            executor& execution, shrinker& shrinking)
      : workers_{workers}, allocations_{allocations}, clock_{time}, entries_{entries},
        requesters_{requesters}, dependencies_{dependencies}, barriers_{barriers}, teams_{teams},
        calls_{calls}, responses_{responses}, execution_{execution}, shrinking_{shrinking} {}

  /// Makes an entry that waits for nothing yet. The caller may block it, and must then `enter` it
  /// or add its shares one by one.
  entry& open(job& draft, const terms& how);
  /// Claims the entry's ranges and follows its chain, and starts it if nothing is in its way.
  void enter(entry& e, const terms& how);
  /// Does both.
  void admit(job& draft, const terms& how);

  /// Adds up what a member has to do, and what memory it needs for that.
  void add_share(entry& e, std::uint32_t member);

private:
  const worker_table& workers_;
  const allocation_table& allocations_;
  ledger_clock& clock_;
  entry_table& entries_;
  requester_table& requesters_;
  dependency_tracker& dependencies_;
  barrier_tracker& barriers_;
  team_table& teams_;
  actor_calls& calls_;
  responder& responses_;
  executor& execution_;
  shrinker& shrinking_;
};

} // namespace regroup::runtime
