#include "tests/simulator/cluster.hpp"

#include "runtime/pool/placement.hpp"

#include <algorithm>

namespace regroup::sim {

using namespace runtime;
using chaos::below;

namespace {

bool begins_call(const command& what, byte_view tail) {
  const auto* work = std::get_if<work_item>(&what);
  return work != nullptr && work->what.kind == work_kind::instruction &&
         static_cast<opcode>(tail.front()) == opcode::message;
}

} // namespace

cluster::cluster(const config& settings, hardware& shared, reply_sink& replies)
    : shared_{shared}, current_(static_cast<std::size_t>(settings.ranks)),
      generations_(current_.size()), ledger_{settings, 1, *this, replies} {
  for (std::size_t i = 0; i < settings.nodes.size(); ++i)
    nodes_.push_back({ranks_on(settings, i)});
  input([&](auto& core) { core.advance(now_); });
  placement where{.backend = settings.backend, .engine = settings.engine, .spares = 1};
  keeps_standby = where.standby =
      settings.recovery == recovery_policy::standby && settings.engine != engine_kind::direct;
  has_gates_ = nodes_.empty() && !shared_.one_in(4);
  under_mps = shared_.one_in(8);
  where.gpus.assign(current_.size(), {.mps = under_mps});
  input([&](auto& core) { core.know_hardware(where, {}); });
  for (rank_id rank = 0; rank < settings.ranks; ++rank)
    start_worker(rank);
}

void cluster::start_worker(rank_id rank, worker* next) {
  if (next == nullptr)
    next = &workers_.emplace_back(shared_, rank, 0, incarnation_of(rank));
  next->generation = ++generations_[static_cast<std::size_t>(rank)];
  current(rank) = next;
  bare_.erase(rank);
  input([&](auto& core) { core.worker_ready(rank, next->generation, next->standby); });
}

cluster::node* cluster::node_of(rank_id rank) {
  const auto found =
      std::ranges::find_if(nodes_, [&](const node& each) { return each.ranks.back() >= rank; });
  return found == nodes_.end() ? nullptr : &*found;
}

bool cluster::reachable(rank_id rank) {
  return nodes_.empty() || !node_of(rank)->cut_off;
}

/// All ranks share one GPU here.
void cluster::check_alone(rank_id rank) {
  const auto is_in_the_way = [&](const worker& other) {
    return !other.dead && !other.orphan &&
           (&other == current(rank) ? other.has_task() : other.has_local_work());
  };
  if (under_mps || ledger_.leases() != 0 || std::ranges::any_of(workers_, is_in_the_way))
    throw violation{"a worker may keep a resident kernel beside others' work, or under MPS"};
  ++shared_.marks["a worker alone on its GPU"];
}

void cluster::count(std::uint64_t message) {
  ++messages;
  trace = (trace ^ message) * 0x100000001b3U;
}

void cluster::send(rank_id rank, const command& what, byte_view tail) {
  count(what.index() + (16 * static_cast<std::uint64_t>(rank)));
  std::visit(
      [&](const auto& work) {
        if constexpr (requires { work.may_reside; }) {
          on_sent(work.tag);
          if (work.may_reside)
            check_alone(rank);
        }
      },
      what);
  for (const auto* mapped = std::get_if<map_arena>(&what); const auto owner : bare_) {
    if (mapped != nullptr && ledger_.rank(owner).memory.arenas().contains(mapped->arena))
      throw violation{"a worker was told to map an arena that was lost with its node"};
  }
  if (const auto* seal = std::get_if<seal_arena>(&what))
    sealed.insert(seal->arena);
  if (begins_call(what, tail) && std::ranges::count(current_, nullptr) != 0)
    throw violation{"a call was sent while one of its actor's ranks had no worker"};
  const auto* next = std::get_if<runtime::connect>(&what);
  connects += next != nullptr ? 1 : 0;
  if (next != nullptr && lacking_.contains({next->comm.team, next->comm.number - 1})) {
    ++shared_.marks["a rebuild after a shortage"];
    if (current(rank)->holds_communicator(next->comm.team))
      throw violation{"a communicator that lacked memory was built again before it was closed"};
  }
  if (auto* to = current(rank))
    to->inbox.push_back({what, {tail.begin(), tail.end()}});
}

void cluster::transfer(rank_id rank, const work_item& what, const payload& data) {
  send(rank, what, {});
  if (auto* to = current(rank))
    to->inbox.back().data = data;
}

void cluster::kill(worker_id whom, exit_cause why) {
  auto* stuck = find(whom);
  const bool replaces = why.reason == fault_reason::communicator;
  if (is_standby(whom)) {
    ++shared_.marks["a standby worker replaced"];
  } else if (why.reason == fault_reason::requested && stuck->stuck) {
    ++shared_.marks["a worker ended for a call that stuck"];
  } else if (why.reason == fault_reason::requested) {
    if (stuck == current(whom.rank) || (why.cause == "it was retired" && stuck->busy()))
      throw violation{"a worker was dismissed before it had finished"};
    ++shared_.marks["a retired worker dismissed"];
  } else {
    if (!shared_.stormy && !stuck->frozen && !stuck->dead && !replaces)
      throw violation{"a healthy worker was killed because " + why.cause};
    replaced += replaces ? 1 : 0;
    ++shared_.marks[replaces ? "a team's workers replaced" : "a stuck worker killed"];
  }
  if (stuck == current(whom.rank))
    current(whom.rank) = nullptr;
  stuck->dead = stuck->lost = true;
  stuck->end = std::move(why);
}

void cluster::entrust(worker_id whom, bool user_code) {
  find(whom)->holds_users_code = user_code;
}

bool cluster::move() {
  // Any may go first.
  workers_.splice(workers_.end(), workers_, workers_.begin(),
                  std::next(workers_.begin(),
                            static_cast<std::ptrdiff_t>(below(
                                shared_.random, std::min<std::size_t>(workers_.size(), 8) + 1))));
  const auto rank = static_cast<rank_id>(below(shared_.random, current_.size()));
  if (can_start(rank) && shared_.one_in(2)) {
    start_worker(rank, shared_.stormy && shared_.one_in(8) ? nullptr : standby_of(rank));
    return true;
  }
  if (shared_.one_in(4) && tend_standby(rank))
    return true;
  if (std::ranges::any_of(workers_, [&](worker& one) { return move(one); }))
    return true;
  for (rank_id next = 0; next < std::ssize(current_); ++next) {
    if (can_start(next)) {
      start_worker(next, standby_of(next));
      return true;
    }
    if (tend_standby(next))
      return true;
  }
  const auto dead = std::ranges::find_if(workers_, [&](const worker& one) {
    return one.dead && reachable(one.rank) && !(one.lost && holds_the_dead);
  });
  if (dead == workers_.end())
    return false;
  return (slow_exits_ && dead->lost && (dead->work() || (shared_.stormy && !shared_.one_in(8)))) ||
         supervise(*dead);
}

/// The worker may be gone if this returns true.
bool cluster::move(worker& one) {
  if (one.orphan || !reachable(one.rank)) {
    const bool works = (one.orphan && one.take()) || one.work();
    shared_.marks["a write on a lost node"] += works && one.orphan ? 1 : 0;
    return works;
  }
  if (one.dead && holds_the_dead)
    return !one.lost && supervise(one);
  const std::size_t slowness = slow_exits_ ? 10 : 1;
  if (one.dead && shared_.one_in(one.lost ? 12 * slowness : 3))
    return supervise(one);
  // A dead worker's device is slow, so that its writes land late.
  const auto work = [&] { return (!one.dead || shared_.one_in(3 * slowness)) && one.work(); };
  switch (below(shared_.random, 3)) {
  case 0: return one.take() || work() || deliver(one);
  case 1: return work() || deliver(one) || one.take();
  default: return deliver(one) || one.take() || work();
  }
}

bool cluster::deliver(worker& from) {
  const auto what = from.next_report();
  if (!what)
    return false;
  count(8 + what->index() + (16 * static_cast<std::uint64_t>(from.rank)));
  if (shared_.stormy && shared_.one_in(4))
    echoes_.push_back({from.rank, from.generation, *what});
  if (const auto* failed = std::get_if<comm_failed>(&*what);
      failed != nullptr && failed->lacks != shortage::none && shared_.outage)
    lacking_.insert(failed->comm);
  const auto wanted = ledger_.rank(from.rank).growing;
  input([&](auto& core) {
    core.receive(
        from.rank, from.generation, *what,
        bytes_of(std::holds_alternative<arena_refused>(*what) ? lack_of(wanted.kind) : ""));
  });
  if (const auto* refused = std::get_if<arena_refused>(&*what);
      refused != nullptr && refused->for_good != 0 && refused->arena == wanted.arena &&
      wanted.least) {
    shared_.marks["refused for good while scratch is taken"] +=
        ledger_.rank(from.rank).scratch_used != 0 ? 1 : 0;
    on_hopeless(wanted.tag);
  }
  return true;
}

/// First the death is noticed, and later the worker is reaped.
bool cluster::supervise(worker& one) {
  const auto rank = one.rank;
  const auto generation = one.generation;
  if (one.orphan) {
    workers_.remove_if([&](const worker& each) { return &each == &one; });
    return true;
  }
  if (!std::exchange(one.lost, true)) {
    if (&one == current(rank))
      current(rank) = nullptr;
    input([&](auto& core) { core.worker_lost(rank, generation); });
    return true;
  }
  const auto end = one.end;
  workers_.remove_if([&](const worker& each) { return &each == &one; });
  if (!is_standby({rank, generation}))
    input([&](auto& core) { core.worker_exited(rank, generation, end); });
  return true;
}

void cluster::pass(duration time) {
  for (const auto end = now_ + time; now_ < end;) {
    now_ = std::clamp(ledger_.next_wakeup(), now_, end);
    input([&](auto& core) { core.advance(now_); });
  }
}

void cluster::strike() {
  const auto rank = static_cast<rank_id>(below(shared_.random, current_.size()));
  auto* victim = current(rank);
  // The list is in no order, so this may be a worker on standby, or one that is retired.
  const auto other = std::ranges::find_if(
      workers_, [&](const worker& one) { return one.rank == rank && !one.dead && !one.orphan; });
  if (other != workers_.end() && shared_.one_in(3))
    victim = &*other;
  const auto kind = below(shared_.random, 16);
  if (auto* home = node_of(rank); home != nullptr && (home->cut_off || shared_.one_in(6))) {
    strike_node(*home);
  } else if (down(rank)) {
    if (kind < 6)
      input([&](auto& core) { core.rank_revived(rank); });
  } else if (kind < 4 && !echoes_.empty()) {
    const auto old = echoes_[below(shared_.random, echoes_.size())];
    ++shared_.marks["a stale report"];
    input([&](auto& core) { core.receive(old.rank, old.generation, old.what, {}); });
  } else if (victim == nullptr) {
    if (kind >= 12)
      lose_rank(rank);
  } else if (kind < (bad_network_ ? 15U : 6U)) {
    victim->fail_communicator();
  } else if (kind == 6) {
    victim->frozen = !victim->frozen;
  } else if (kind == 15 && victim == current(rank)) {
    take_down(rank);
  } else {
    victim->dead = true;
  }
}

void cluster::take_down(rank_id rank) {
  kill_worker(rank);
  supervise(*current(rank));
  lose_rank(rank);
}

void cluster::lose_rank(rank_id rank) {
  kill_standby(rank);
  input([&](auto& core) { core.rank_down(rank, "it was unlucky"); });
}

void cluster::strike_node(node& victim) {
  if (shared_.one_in(2)) {
    shared_.marks["a partition that heals in time"] += victim.cut_off ? 1 : 0;
    victim.cut_off = !victim.cut_off;
  } else {
    ++shared_.marks[victim.cut_off ? "a node cut off and given up" : "a node killed"];
    lose(victim, !victim.cut_off);
  }
}

/// Its ranks come back one by one, as any that are down.
void cluster::lose(node& victim, bool killed) {
  for (auto& each : workers_) {
    if (node_of(each.rank) == &victim) {
      each.orphan = true;
      each.dead |= killed;
    }
  }
  for (const auto rank : victim.ranks) {
    current(rank) = nullptr;
    bare_.insert(rank);
    on_wiped(rank);
  }
  ++victim.incarnation;
  victim.cut_off = false;
  input([&](auto& core) { core.node_lost(victim.ranks, "its node was unlucky"); });
}

void cluster::fail_communicators(rank_id rank, bool for_good) {
  current(rank)->tainted = for_good;
  current(rank)->fail_communicator(whole_world);
}

void cluster::calm_down() {
  shared_.stormy = false;
  for (auto& each : nodes_) {
    if (each.cut_off)
      lose(each, false);
  }
  for (rank_id rank = 0; rank < std::ssize(current_); ++rank)
    input([&](auto& core) { core.rank_revived(rank); });
}

void cluster::thaw() {
  for (auto& each : workers_)
    each.frozen = false;
}

} // namespace regroup::sim
