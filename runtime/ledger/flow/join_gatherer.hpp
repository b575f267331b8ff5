#pragma once

#include "runtime/ledger/flow/admission.hpp"
#include "runtime/ledger/validation.hpp"

namespace regroup::runtime {

/// Gathers the arrivals at a join by name into one entry, which claims each member's ranges as that
/// arrives. It owns no state: the rounds are in `join_rounds`.
class join_gatherer {
public:
  join_gatherer(const config& settings, const worker_table& workers, const team_table& teams,
                ledger_clock& time, entry_table& entries, requester_table& requesters,
                dependency_tracker& dependencies, join_rounds& rounds, validator& validation,
                responder& responses, executor& execution, shrinker& shrinking,
                admission& admissions, reply_sink& replies)
      : settings_{settings}, workers_{workers}, teams_{teams}, clock_{time}, entries_{entries},
        requesters_{requesters}, dependencies_{dependencies}, rounds_{rounds},
        validation_{validation}, responses_{responses}, execution_{execution},
        shrinking_{shrinking}, admissions_{admissions}, replies_{replies} {}

  /// Returns whether the arrival belongs to a round. If not, it is refused and has changed nothing.
  bool join(const terms& how, std::string_view team_name, std::string_view name, rank_id rank,
            const std::variant<collective_call, failure>& call);

  /// Lets the open rounds go on without a rank that is down. Once it is back, its first arrival
  /// under a name belongs to the first round that is opened after that.
  void excuse_rank(rank_id id);

  /// Fails the joins of a team that has been destroyed.
  void team_destroyed(team_id team, std::string_view name);

private:
  std::optional<failure> check_arrival(const terms& how, team_id team, std::uint32_t member,
                                       const std::variant<collective_call, failure>& call,
                                       const join_rounds::round& round);
  void refuse_arrival(const terms& how, const join_rounds::key& key, rank_id rank,
                      join_rounds::round& round, failure refusal);
  void add_arrival(const terms& how, const join_rounds::key& key, std::uint32_t member,
                   join_rounds::round& round);
  void complete_round(entry& e);
  void fail_all(team_id team, const failure& why);

  const config& settings_;
  const worker_table& workers_;
  const team_table& teams_;
  ledger_clock& clock_;
  entry_table& entries_;
  requester_table& requesters_;
  dependency_tracker& dependencies_;
  join_rounds& rounds_;
  validator& validation_;
  responder& responses_;
  executor& execution_;
  shrinker& shrinking_;
  admission& admissions_;
  reply_sink& replies_;
};

} // namespace regroup::runtime
