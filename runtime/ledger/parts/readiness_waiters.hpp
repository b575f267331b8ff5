#pragma once

#include "runtime/ledger/containers/per_rank.hpp"
#include "runtime/ledger/parts/dependency_tracker.hpp"
#include "runtime/ledger/parts/hardware_facts.hpp"
#include "runtime/ledger/parts/standby_set.hpp"
#include "runtime/ledger/sinks.hpp"

namespace regroup::runtime {

/// Owns the lists of entries that wait until the hardware is known, or until a rank has its spares
/// and any standby set is ready. It asks the command sink how many spares there are.
class readiness_waiters {
public:
  readiness_waiters(const config& settings, const hardware_facts& hardware,
                    const standby_set& standby, const command_sink& commands, entry_table& entries,
                    dependency_tracker& dependencies)
      : hardware_{hardware}, standby_{standby}, commands_{commands}, entries_{entries},
        dependencies_{dependencies}, for_spares_{settings.ranks} {}

  /// Blocks the entry unless the hardware is known.
  void await_hardware(entry& e);
  void release_hardware_waiters();

  /// If one of the entry's ranks lacks a spare, this blocks the entry and returns true. The entry
  /// then waits for that rank, and starts anew.
  bool await_spares(entry& e);
  void release_spare_waiters(rank_id id);
  /// Releases the waiters of each rank that now has its spares. Returns whether there were any.
  bool check_spares();

private:
  bool lacks_spares(rank_id id) const {
    return commands_.spares(id) < hardware_.spares_of_each_rank() || standby_.lacking();
  }

  const hardware_facts& hardware_;
  const standby_set& standby_;
  const command_sink& commands_;
  entry_table& entries_;
  dependency_tracker& dependencies_;

  // Some of the entries in these lists may have retired.
  std::vector<entry_ref> for_hardware_;
  per_rank<std::vector<entry_ref>> for_spares_;
};

} // namespace regroup::runtime
