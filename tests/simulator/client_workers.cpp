// What the client asks of workers that are alive, once the faults are over.

#include "tests/simulator/client.hpp"

namespace regroup::sim {

using runtime::shortage;

void client::weather_outage() {
  const auto sum = [&] {
    send({.what = chaos::verb::all_reduce, .ranks = teams_.front().second, .block = size_});
    drain();
  };
  sum();
  must_succeed_ = false;
  cluster_.replaced = 0;
  const bool lacks = shared_.one_in(2);
  const bool replaces = !lacks && settings_.engine != engine_kind::direct && !cluster_.under_mps;
  shared_.outage = lacks ? shortage::device_memory : shortage::none;
  cluster_.fail_communicators(0, replaces);
  for (int i = 0; i < 4; ++i)
    sum();
  shared_.outage.reset();
  // The other team fails too, and each has its workers replaced once.
  if (const int once = replaces ? settings_.ranks : 0;
      cluster_.replaced < once || cluster_.replaced > 2 * once)
    throw violation{std::to_string(cluster_.replaced) + " workers were replaced in an outage"};
  must_succeed_ = true;
  sum();
}

void client::await_spares() {
  cluster_.without_spare.insert(teams_.front().second.begin(), teams_.front().second.end());
  auto terms = open({.unmodelled = true}, std::chrono::hours{1});
  terms.awaits_spares = true;
  terms.may_shrink = settings_.on_rank_loss == loss_policy::shrink && settings_.ranks > 1;
  cluster_.input([&](auto& core) { core.collective(terms, "", {}); });
  if (terms.may_shrink && shared_.one_in(2)) {
    cluster_.take_down(0);
    cluster_.without_spare.erase(0);
    ++shared_.marks["a rank lost in a wait for spares"];
  }
  for (auto& lacking = cluster_.without_spare; !lacking.empty();
       cluster_.input([](auto& core) { core.check_spares(); })) {
    require(!requests_.back().reply, {}, "a wait for spares ends when every rank has them");
    lacking.erase(std::next(lacking.begin(), static_cast<std::ptrdiff_t>(
                                                 chaos::below(shared_.random, lacking.size()))));
  }
  drain();
  cluster_.calm_down();
}

} // namespace regroup::sim
