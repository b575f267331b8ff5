// The simulated client's barriers. As in a world, requests may come between a round's last arrival
// and the flush that the barrier actor sends for it.

#include "tests/simulator/client.hpp"

#include <algorithm>

namespace regroup::sim {

void client::step_to_barrier() {
  if (!complete_round_) {
    cluster_.input([&](auto& core) { complete_round_ = {core.begin_period(), requests_.size()}; });
    return;
  }
  const auto [period, follows] = *complete_round_;
  complete_round_.reset();
  auto ranks = teams_.front().second;
  while (ranks.size() > 1 && shared_.one_in(2))
    ranks.erase(ranks.begin() +
                static_cast<std::ptrdiff_t>(chaos::below(shared_.random, ranks.size())));
  const auto timeout =
      shared_.one_in(4) ? duration{std::chrono::milliseconds{2}} : manner{}.timeout;
  const auto terms =
      open({.what = {.ranks = ranks}, .unmodelled = true, .follows = follows}, timeout);
  cluster_.input([&](auto& core) { core.flush(terms, ranks, period); });
  check_barriers();
  if (const auto& reply = requests_.back().reply;
      reply && !reply->error && cluster_.ledger().unanswered() != 0)
    ++shared_.marks["a barrier ahead of later requests"];
}

/// Whether a request from before the barrier is open on one of its ranks. One that may shrink may
/// have left that rank.
bool client::must_wait(const request& barrier, bool for_shrinkable) const {
  for (auto i = checked_; i < barrier.follows.value(); ++i) {
    const auto& earlier = requests_[i];
    const auto& what = earlier.what;
    if (earlier.owed == 0 || earlier.follows || (what.may_shrink && !for_shrinkable))
      continue;
    if (earlier.named_by_steps)
      return true;
    for (std::size_t member = 0; member < what.ranks.size(); ++member) {
      if ((what.input(member) || what.output(member)) &&
          std::ranges::count(barrier.what.ranks, what.ranks[member]) != 0)
        return true;
    }
  }
  return false;
}

void client::check_barriers() const {
  std::size_t unanswered = 0;
  const request* idle = nullptr;
  for (auto i = checked_; i < requests_.size(); ++i) {
    const auto& each = requests_[i];
    unanswered += each.owed != 0 ? 1 : 0;
    if (each.owed != 0 && each.follows && !must_wait(each, true))
      idle = &each;
  }
  // A request that has failed is not over while it drains, and until then the ledger counts it.
  if (idle != nullptr)
    require(cluster_.ledger().open_entries() > unanswered, idle->what,
            "a barrier waits only for the requests before it");
}

} // namespace regroup::sim
