// Requests that wait for spares. The ledger has no other use for those, and asks how many there
// are.

#include "runtime/ledger/ledger.hpp"

#include <algorithm>

namespace regroup::runtime {

/// If one of its ranks lacks a spare, the entry waits for that rank, and then starts anew.
bool ledger::waits_for_spares(entry& e) {
  const auto lacking = std::ranges::find_if(
      e.job.ranks, [&](rank_id id) { return commands_.spares(id) < spares_of_each_; });
  if (lacking == e.job.ranks.end())
    return false;
  auto& waiting = record(*lacking).awaiting_spares;
  if (waiting.size() > 2 * entries_.in_use())
    std::erase_if(waiting, [&](entry_ref each) { return find(each) == nullptr; });
  waiting.push_back(e.ref());
  ++e.blockers;
  return true;
}

void ledger::stop_awaiting_spares(rank_id id) {
  for (const auto waiter : std::exchange(record(id).awaiting_spares, {}))
    unblock(waiter);
}

bool ledger::check_spares() {
  bool any = false;
  for (rank_id id = 0; id < settings_.ranks; ++id) {
    if (rank(id).awaiting_spares.empty() || commands_.spares(id) < spares_of_each_)
      continue;
    stop_awaiting_spares(id);
    any = true;
  }
  if (any)
    settle();
  return any;
}

} // namespace regroup::runtime
