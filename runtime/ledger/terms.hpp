#pragma once

// What goes into the ledger with a request.

#include "runtime/ledger/program_writer.hpp"
#include "runtime/ledger/state.hpp"

#include <functional>

namespace regroup::runtime {

/// What every request brings besides its operands.
struct terms {
  caller_id caller = 0;
  time_point deadline = never;
  /// Requests with the same non-zero chain run one after another, and none after a failure.
  std::uint64_t chain = 0;
  bool all_or_nothing = true;
  /// What `cancel` knows it by, if not 0.
  std::uint64_t tag = 0;
  bool may_shrink = false;
  bool replayable = false;
  bool timed = false;
  regroup::priority priority = priority::normal;
  /// It starts only once its ranks have all their spares.
  bool awaits_spares = false;
};

/// A request that becomes a program, with what adds its steps.
struct program_call {
  std::string_view name;
  std::string_view team;
  /// It has a collective, or a task for the whole team.
  bool on_team = false;
  std::shared_ptr<const void> keeper;
  std::function<std::optional<failure>(program_writer&)> write;
};

} // namespace regroup::runtime
