#include "runtime/ledger/parts/readiness_waiters.hpp"

#include <algorithm>

namespace regroup::runtime {

void readiness_waiters::await_hardware(entry& e) {
  if (hardware_.known())
    return;
  for_hardware_.push_back(e.ref());
  dependency_tracker::block(e);
}

void readiness_waiters::release_hardware_waiters() {
  for (const auto waiter : std::exchange(for_hardware_, {}))
    dependencies_.unblock(waiter);
}

bool readiness_waiters::await_spares(entry& e) {
  const auto lacking =
      std::ranges::find_if(e.job.ranks, [&](rank_id id) { return lacks_spares(id); });
  if (lacking == e.job.ranks.end())
    return false;
  auto& waiting = for_spares_[*lacking];
  if (waiting.size() > 2 * entries_.in_use())
    std::erase_if(waiting, [&](entry_ref each) { return entries_.find(each) == nullptr; });
  waiting.push_back(e.ref());
  dependency_tracker::block(e);
  return true;
}

void readiness_waiters::release_spare_waiters(rank_id id) {
  for (const auto waiter : std::exchange(for_spares_[id], {}))
    dependencies_.unblock(waiter);
}

bool readiness_waiters::check_spares() {
  bool any = false;
  for (rank_id id = 0; id < for_spares_.size(); ++id) {
    if (for_spares_[id].empty() || lacks_spares(id))
      continue;
    release_spare_waiters(id);
    any = true;
  }
  return any;
}

} // namespace regroup::runtime
