#pragma once

#include "runtime/ledger/parts/entry_table.hpp"

#include <regroup/failure.hpp>

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>

namespace regroup::runtime {

/// Owns the rounds of joins by name that some member has yet to arrive in.
///
/// A member's k-th arrival under a name belongs to the k-th round, whatever became of the earlier
/// ones. So a round that has failed is kept until its last member has come and heard why: otherwise
/// that member's data would be combined with the others' next round.
class join_rounds {
public:
  using key = std::pair<team_id, std::string>;

  struct round {
    std::uint64_t serial = 0;
    std::vector<bool> arrived;
    std::size_t absent = 0;
    /// The round has an entry from its first accepted arrival until it fails.
    std::uint32_t entry = none;
    std::optional<failure> failed;
  };

  /// Counts an arrival, and returns its round.
  round& arrive(const key& name, std::size_t member, std::size_t members);

  /// Lets the rounds of a name go on without a member, as if it had arrived in all of them.
  void excuse(const key& name, std::size_t member);

  /// Excuses the member under each of the team's names with a round that has not failed. Returns
  /// the entries that this completes.
  std::vector<std::uint32_t> excuse(team_id team, std::size_t member);

  /// Returns the ranks that `e` waits for, if it is a join that is still gathering.
  std::vector<rank_id> absent_ranks(const entry& e);

  void fail(const key& name, round& which, const failure& why);
  /// Fails the round of a join that is still gathering.
  void fail(const entry& e, const failure& why);

  /// Forgets the rounds of `name` that nobody will arrive in any more.
  void tidy(const key& name);

  /// Returns whether the team has more failed rounds than can be remembered. If so it is out of
  /// step from now on, because forgetting a round could combine data of different rounds.
  bool overflows(team_id team);
  bool out_of_step(team_id team) const { return out_of_step_.contains(team); }
  static failure out_of_step_failure();

  /// Forgets the team's rounds, and returns the entries that were still gathering.
  std::vector<std::uint32_t> forget(team_id team);
  /// The team has been destroyed, and the next with its id begins in step.
  void reset_step(team_id team) { out_of_step_.erase(team); }

  void check_invariants(entry_list open) const;

private:
  /// Returns null once the round has been forgotten.
  round* round_of(const entry& e);

  std::map<key, std::deque<round>> open_;
  /// This counts each team's rounds that have failed and still wait for a member.
  std::map<team_id, std::size_t> failed_;
  std::set<team_id> out_of_step_;
  std::uint64_t last_serial_ = 0;
};

} // namespace regroup::runtime
