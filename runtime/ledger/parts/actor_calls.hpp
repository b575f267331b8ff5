#pragma once

#include "runtime/ledger/parts/dependency_tracker.hpp"

namespace regroup::runtime {

/// Owns the order of each Python actor's open calls. A call waits until the one before it has
/// retired, even if both only read, so that a fault shows which call is to blame.
class actor_calls {
public:
  actor_calls(entry_table& entries, dependency_tracker& dependencies)
      : entries_{entries}, dependencies_{dependencies} {}

  /// These two take only entries that call an actor.
  void add(entry& e);
  void remove(const entry& e);
  std::size_t size() const { return size_; }

  /// Has the actor's open calls use a buffer that it has just made, as if they had named it.
  void extend(module_id actor, const buffer_id& made, actor_role role);

  void check_invariants(entry_list open) const;

private:
  entry_table& entries_;
  dependency_tracker& dependencies_;

  /// For each actor, this maps the serials of its calls to their entries.
  std::map<module_id, std::map<std::uint64_t, std::uint32_t>> open_;
  std::size_t size_ = 0;
};

} // namespace regroup::runtime
