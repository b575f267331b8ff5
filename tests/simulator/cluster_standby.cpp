// The cluster's standby workers, and their taking over.

#include "tests/simulator/cluster.hpp"

#include <algorithm>

namespace regroup::sim {

using namespace runtime;

worker* cluster::find(worker_id whom) {
  const auto found = std::ranges::find_if(workers_, [&](const worker& one) {
    return one.rank == whom.rank &&
           (one.generation == whom.generation || one.standby == whom.generation);
  });
  return found == workers_.end() ? nullptr : &*found;
}

/// It may be dead, if nobody has noticed that.
worker* cluster::standby_of(rank_id rank) {
  const auto found = std::ranges::find_if(workers_, [&](const worker& one) {
    return one.rank == rank && is_standby(one.id()) && !one.lost && !one.orphan;
  });
  return found == workers_.end() ? nullptr : &*found;
}

bool cluster::kill_standby(rank_id rank) {
  auto* victim = standby_of(rank);
  if (victim != nullptr)
    victim->dead = true;
  return victim != nullptr && supervise(*victim);
}

void cluster::send_to(worker_id whom, const command& what, byte_view tail) {
  count(what.index() + (16 * static_cast<std::uint64_t>(whom.rank)));
  if (auto* to = find(whom); to != nullptr && !to->lost && !to->orphan)
    to->inbox.push_back({what, {tail.begin(), tail.end()}});
}

void cluster::promote(worker_id whom) {
  find(whom)->promoted = true;
}

/// Starts the rank's standby worker, or lets it take over. Returns whether it has done either.
bool cluster::tend_standby(rank_id rank) {
  if (!keeps_standby || current(rank) == nullptr || !reachable(rank))
    return false;
  if (auto* next = standby_of(rank)) {
    if (!next->promoted)
      return false;
    ++shared_.marks[current(rank)->busy() ? "a survivor retired with work" : "a survivor retired"];
    start_worker(rank, next);
    return true;
  }
  auto& made = workers_.emplace_back(shared_, rank, ++last_standby_, incarnation_of(rank));
  made.standby = made.generation;
  input([&](auto& core) { core.standby_ready(made.id()); });
  return true;
}

} // namespace regroup::sim
