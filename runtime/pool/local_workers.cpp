#include "runtime/pool/local_workers.hpp"

#include <algorithm>
#include <stdexcept>

namespace regroup::runtime {

local_workers::local_workers(rank_id first, int ranks, const config& settings)
    : first_{first}, fence_grace_{settings.fence_grace}, start_limit_{settings.start_limit},
      ranks_(static_cast<std::size_t>(ranks)) {}

void local_workers::attach(rank_id rank, generation_id generation, std::unique_ptr<link> worker,
                           bool retires) {
  auto& slot = current(rank);
  if (slot.announced && retires && !slot.group) {
    abandon_growth(retired_.emplace_back(std::exchange(slot, {})));
  } else if (slot.worker) {
    slot.worker->kill({"another worker took its place", fault_reason::requested, blame::nobody});
    receive_from(slot);
    detach(slot);
  }
  const auto spare = std::ranges::find(spares_, worker->serial(),
                                       [](const connection& c) { return c.worker->serial(); });
  if (spare == spares_.end()) {
    slot = {rank, generation, std::move(worker)};
    offer_modules(slot);
  } else {
    slot = std::move(*spare);
    slot.generation = generation;
    spares_.erase(spare);
    tending_ = true;
  }
  seat(slot);
  restore_or_announce(slot);
}

void local_workers::add_spare(rank_id rank, std::unique_ptr<link> worker) {
  auto& spare = spares_.emplace_back(connection{rank, 0, std::move(worker)});
  for (const auto& [id, arena] : arenas_.all()) {
    if (arena.users.contains(rank))
      map_into(spare, arena);
  }
  offer_modules(spare);
  instruct(spare, opcode::unload, 0); // it does nothing, and is answered after all the rest
}

bool local_workers::poll(time_point now) {
  bool moved = sent_ && flush();
  if (std::exchange(asleep_, false)) {
    for_each_serving(
        [](connection& each) { guarded(each, [](link& worker) { worker.cancel_wakeup(); }); });
  }
  for_each_serving([&](connection& each) { moved |= poll_serving(each); });
  std::erase_if(retired_, [](const connection& each) { return !each.worker; });
  moved |= notice_exits();
  moved |= tending_ && poll_spares(now);
  return flush() || moved;
}

/// Returns whether the worker has been lost.
inline bool local_workers::poll_serving(connection& each) {
  // Reports are read after the state, so that all that a dying worker had reported still counts.
  const bool lost = each.worker && each.worker->state() != life::running;
  receive_from(each);
  if (lost && each.worker->reason() == fault_reason::context_lost)
    throw context_lost{each.rank, each.worker->end().cause};
  if (lost)
    detach(each);
  return lost;
}

bool local_workers::flush() {
  bool moved = sent_ = false;
  for_each_serving([&](connection& each) {
    guarded(each, [&](link& worker) {
      moved |= worker.flush();
      if (worker.transferred())
        news_->transfer_moved({each.rank, each.generation});
    });
  });
  return moved;
}

bool local_workers::poll_spares(time_point now) {
  bool moved = tending_ = false;
  wakeup_ = never;
  for (auto& spare : spares_) {
    // A standby communicator may fail at any time, however busy the world is.
    if (spare.on_standby)
      spare.worker->request_wakeup();
    receive_from(spare);
    if (spare.worker->state() != life::running && std::exchange(spare.on_standby, false))
      news_->worker_lost(spare.rank, spare.as_standby().generation, spare.worker->reason());
    if (spare.worker->state() != life::running && spare.group) {
      const auto first = dying_.size();
      end_group(std::exchange(spare.group, {}), spare.rank);
      follow_deaths(first);
    }
  }
  std::erase_if(spares_, [](const connection& each) {
    return each.worker->state() == life::exited && !each.on_standby;
  });
  group_spares();
  choose_standby();
  for (auto& spare : spares_) {
    guarded(spare, [&](link& worker) { moved |= worker.flush(); });
    tending_ |= spare.worker->backlogged() || !spare.dropping.empty() || spare.instructions != 0;
  }
  for (auto& each : ranks_) {
    create_when_free(each, now);
    watch_restoring(each, now);
    tending_ |= each.deferred;
  }
  return moved;
}

void local_workers::choose_standby() {
  if (!keeps_standby_)
    return;
  std::set<rank_id> served;
  for (const auto& spare : spares_) {
    if (spare.on_standby)
      served.insert(spare.rank);
  }
  for (auto& spare : spares_) {
    if (!spare.warm() || spare.worker->state() != life::running || is_being_lost(spare.rank) ||
        !served.insert(spare.rank).second)
      continue;
    spare.on_standby = true;
    spare.worker->set_standby();
    spare.worker->request_wakeup();
    news_->standby_ready(spare.as_standby());
  }
}

bool local_workers::try_sleep(time_point now, bool expected) {
  if (!tending_ && !expected)
    return true;
  for_each_serving(
      [](connection& each) { guarded(each, [](link& worker) { worker.request_wakeup(); }); });
  for (std::size_t i = 0; tending_ && i < spares_.size(); ++i)
    guarded(spares_[i], [](link& worker) { worker.request_wakeup(); });
  const bool moved = poll(now);
  asleep_ = true;
  return !moved;
}

void local_workers::send(rank_id rank, const command& what, byte_view tail) {
  sent_ = true;
  if (const auto* mapped = std::get_if<map_arena>(&what)) {
    map(rank, mapped->arena);
  } else if (const auto* dropped = std::get_if<drop_arena>(&what)) {
    drop(dropped->arena);
  } else if (const auto* sealed = std::get_if<seal_arena>(&what)) {
    seal(sealed->arena);
  } else if (const auto* wanted = std::get_if<create_arena>(&what)) {
    current(rank).growing = *wanted;
    current(rank).deferred = true;
    current(rank).deferred_until = never;
    tending_ = true;
  } else {
    guarded(current(rank), [&](link& worker) { worker.send(what, tail, {}); });
  }
}

void local_workers::transfer(rank_id rank, const work_item& what, const payload& data) {
  guarded(current(rank), [&](link& worker) { worker.transfer(what, data); });
}

void local_workers::send_to(worker_id worker, const command& what, byte_view tail) {
  sent_ = true;
  tending_ |= is_standby(worker);
  if (auto* to = find(*this, worker))
    guarded(*to, [&](link& own) { own.send(what, tail, {}); });
}

void local_workers::transfer_to(worker_id worker, const work_item& what, const payload& data) {
  if (auto* to = find(*this, worker))
    guarded(*to, [&](link& own) { own.transfer(what, data); });
}

void local_workers::kill(worker_id worker, exit_cause why) {
  if (auto* known = find(*this, worker))
    known->worker->kill(std::move(why));
}

void local_workers::promote(worker_id standby) {
  promote_(standby.rank, standby.generation - first_standby);
}

void local_workers::entrust(worker_id worker, bool user_code) {
  if (auto* known = find(*this, worker))
    known->worker->entrust(user_code);
}

std::uint64_t local_workers::last_taken(worker_id worker) const {
  const auto* known = find(*this, worker);
  return known != nullptr ? known->worker->last_taken() : 0;
}

bool local_workers::close_gate(worker_id worker, const ticket& which) {
  auto* known = find(*this, worker);
  for (auto& each : dying_)
    known = each.is(worker) ? &each : known;
  if (known == nullptr)
    throw std::logic_error{"regroup: the ledger has closed a gate of a worker that is reaped"};
  return known->worker->close_gate(which);
}

memory_reading local_workers::device_memory(rank_id rank) const {
  const auto& worker = current(rank).worker;
  return worker ? memory_reading{worker->gauges().device_total, worker->gauges().device_free}
                : memory_reading{};
}

void local_workers::receive_from(connection& from) {
  // The loop is bounded, so that a worker which floods its ring cannot hold the world's turn.
  constexpr int most_reports = 1024;
  guarded(from, [&](link& worker) {
    for (int i = 0; i < most_reports; ++i) {
      auto news = worker.receive();
      if (!news)
        return;
      if (const auto* dropped = std::get_if<arena_dropped>(&news->message))
        from.dropping.erase(dropped->arena);
      if (take_own_report(from, news->message, text_of(news->tail)))
        continue;
      if (from.generation != 0)
        from.announced ? pass_on(from, *news) : take_restored(from, *news);
      else if (from.on_standby)
        news_->receive(from.rank, from.as_standby().generation, news->message, news->tail);
    }
  });
}

void local_workers::pass_on(connection& from, delivery<report>& news) {
  keep_arena(from, news);
  if (const auto* wanted = std::get_if<actor_buffer>(&news.message))
    wishes_.push_back({from.rank, *wanted, std::string{text_of(news.tail)}});
  if (const auto* refused = std::get_if<arena_refused>(&news.message))
    lend_again(from, refused->arena);
  if (const auto* failed = std::get_if<comm_failed>(&news.message);
      failed != nullptr && failed->lacks == shortage::device_memory)
    dismiss_spares_beside(from.rank);
  news_->receive(from.rank, from.generation, news.message, news.tail);
}

void local_workers::set_aside(connection& from) {
  const auto& gone = dying_.emplace_back(std::exchange(from, {}));
  if (gone.announced)
    news_->worker_lost(gone.rank, gone.generation, gone.worker->reason());
}

void local_workers::detach(connection& from) {
  const auto first = dying_.size();
  set_aside(from);
  follow_deaths(first);
}

/// A worker takes its process group with it, and a lost GPU all its workers. Both add to the list.
void local_workers::follow_deaths(std::size_t first) {
  for (auto next = first; next < dying_.size(); ++next) {
    const auto rank = dying_[next].rank;
    const auto& gone = *dying_[next].worker;
    if (const auto group = std::exchange(dying_[next].group, {}))
      end_group(group, rank);
    if (gone.reason() == fault_reason::device_lost)
      lose_device(rank, gone.end().cause);
  }
}

bool local_workers::notice_exits() {
  if (!losses_.empty()) [[unlikely]] {
    report_losses();
    for (auto& each : ranks_)
      restore_or_announce(each);
  }
  return 0 != std::erase_if(dying_, [&](const connection& gone) {
           if (gone.worker->state() != life::exited || is_being_lost(gone.rank))
             return false;
           if (gone.announced)
             news_->worker_exited(gone.rank, gone.generation, gone.worker->end());
           return true;
         });
}

} // namespace regroup::runtime
