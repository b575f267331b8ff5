#pragma once

#include "runtime/ledger/state.hpp"

#include <regroup/failure.hpp>

#include <deque>
#include <map>
#include <optional>
#include <string>

namespace regroup::runtime {

/// The rounds of joins by name that some member has yet to arrive in.
///
/// A member's k-th arrival under a name belongs to the k-th round, whatever became of the earlier
/// ones. So a round that has failed is kept until its last member has come and heard why: otherwise
/// that member's data would be combined with the others' next round.
class rounds {
public:
  using key = std::pair<team_id, std::string>;

  struct round {
    std::uint64_t serial = 0;
    std::vector<bool> arrived;
    std::size_t absent = 0;
    /// Its entry, from its first accepted arrival until it fails.
    std::uint32_t entry = none;
    std::optional<failure> failed;
  };

  /// Counts an arrival, and returns its round.
  round& arrive(const key& name, std::size_t member, std::size_t members);

  /// Lets the rounds of a name go on without a member, as if it had arrived in all of them.
  void excuse(const key& name, std::size_t member);

  /// The same for each of the team's names with a round that has not failed. Returns the entries
  /// that this completes.
  std::vector<std::uint32_t> excuse(team_id team, std::size_t member);

  /// Null once the round has been forgotten.
  round* find(const key& name, std::uint64_t serial);

  void fail(const key& name, round& which, const failure& why);

  /// Forgets the rounds of `name` that nobody will arrive in any more.
  void tidy(const key& name);

  /// How many of the team's rounds have failed and still wait for a member.
  std::size_t failed(team_id team) { return failed_[team]; }

  /// Returns the entries that were still gathering.
  std::vector<std::uint32_t> forget(team_id team);

private:
  std::map<key, std::deque<round>> open_;
  std::map<team_id, std::size_t> failed_;
  std::uint64_t last_serial_ = 0;
};

} // namespace regroup::runtime
