#pragma once

// These go into the ledger with a request.

#include "runtime/base/numbers.hpp"
#include "runtime/ledger/ids.hpp"
#include "runtime/ledger/program_writer.hpp"

#include <functional>

namespace regroup::runtime {

/// What every request brings besides its operands.
struct terms {
  caller_id caller = 0;
  time_point deadline = never;
  /// Requests with the same non-zero chain run one after another, and none after a failure.
  std::uint64_t chain = 0;
  bool all_or_nothing = true;
  /// `cancel` knows the request by this tag, unless it is 0.
  std::uint64_t tag = 0;
  bool may_shrink = false;
  bool replayable = false;
  bool timed = false;
  regroup::priority priority = priority::normal;
  /// The request starts only once its ranks have all their spares.
  bool awaits_spares = false;
  /// A call of an actor waits for this allocation while it holds scratch. So the allocation waits
  /// for no scratch, and behind no request that does.
  bool within_call = false;
};

/// This request becomes a program, whose steps `write` adds.
struct program_call {
  std::string_view name;
  std::string_view team;
  /// The program has a collective, or a task for the whole team.
  bool on_team = false;
  std::shared_ptr<const void> keeper;
  std::function<std::optional<failure>(program_writer&)> write;
};

} // namespace regroup::runtime
