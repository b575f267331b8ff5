// What the client asks of a recovery: that it waits for no exit, and costs bystanders nothing.

#include "tests/simulator/client.hpp"

namespace regroup::sim {

using namespace runtime;
using namespace std::chrono_literals;
using chaos::action;
using chaos::verb;

void client::run_without_time() {
  while (cluster_.move()) {
  }
}

/// Lets any standby set get ready, and any retired worker leave.
void client::come_to_rest() {
  drain();
  for (int i = 0; i < 8 && cluster_.keeps_standby && !cluster_.ledger().standby().ready(); ++i) {
    cluster_.pass(30s);
    drain();
  }
  require(cluster_.ledger().standby().ready() == cluster_.keeps_standby, {},
          "a standby set is built");
}

void client::outrun_the_dead() {
  const auto& all = teams_.front().second;
  const bool direct = settings_.engine == engine_kind::direct;
  const std::size_t to = direct && shared_.one_in(2) ? 1 : 0;
  action sum{.what = verb::all_reduce, .ranks = all, .block = size_, .to = to};
  sum.apart = to == 0 && shared_.one_in(4) ? all.back() : no_rank;
  send(sum); // This leaves an arena with room for scratch.
  come_to_rest();
  const auto connects = cluster_.connects;
  const auto& cut_off = (send(sum), requests_.back());
  cluster_.holds_the_dead = true;
  for (auto moves = chaos::below(shared_.random, 3 * size_ * all.size()); moves != 0; --moves)
    cluster_.move();
  cluster_.kill_worker(0);
  run_without_time();
  if (settings_.scratch_limit >= 2 * heap::alignment && sum.apart == no_rank)
    require(cut_off.reply.has_value(), sum, "a replay does not wait for the dead worker's exit");
  require(!cluster_.keeps_standby || cluster_.connects == connects, sum,
          "a standby set that is ready takes over");

  // The dead worker would spoil these, if they could run before its last write.
  for (const auto rank : all)
    send(chaos::upload_all(shared_.random, rank, shared_.one_in(2) ? to : 0, size_));
  send({.what = verb::all_reduce, .ranks = all, .block = size_, .from = 2, .to = 2});
  run_without_time();
  if (cut_off.reply)
    ++shared_.marks[requests_[requests_.size() - 2].reply ? "a writer ahead of the fence"
                                                          : "a writer behind the fence"];
  cluster_.holds_the_dead = false;
  read_all();
  if (shared_.one_in(4))
    copy_to_host_and_kill();
}

void client::copy_to_host_and_kill() {
  const auto on_rank = [&] { return open({.what = {.ranks = {0}}, .unmodelled = true}, 1h); };
  cluster_.input(
      [&](auto& core) { core.allocate(on_rank(), 0, dtype::u32, size_, memory_kind::host); });
  drain();
  cluster_.holds_the_dead = true;
  cluster_.input([&](auto& core) { core.copy(on_rank(), id_of({0, 0, 0, size_}), on_host_); });
  cluster_.kill_worker(0);
  run_without_time();
  require(!requests_.back().reply, {}, "a host buffer is not handed back while the dead can write");
  cluster_.holds_the_dead = false;
  drain();
  cluster_.input([&](auto& core) { core.release(on_host_.allocation); });
}

/// On the direct engine the first rank runs all, and elsewhere the second team lacks that rank.
void client::spare_bystanders() {
  if (settings_.ranks < 3)
    return;
  come_to_rest();
  const bool direct = settings_.engine == engine_kind::direct;
  const auto& [name, ranks] = direct ? teams_.front() : teams_.back();
  for (int i = 0; i < 4; ++i) {
    auto next = chaos::random_action(shared_.random, ranks, size_);
    if (direct && (!next.collective() || next.users_code()))
      continue;
    send(std::move(next), {.team = name});
    requests_.back().bystander = true;
  }
  for (auto moves = chaos::below(shared_.random, 100); moves != 0; --moves)
    cluster_.move();
  if (shared_.one_in(4) && cluster_.kill_standby(1))
    ++shared_.marks["a fault in the standby set"];
  else
    cluster_.kill_worker(direct ? 1 : 0);
  drain();
}

} // namespace regroup::sim
