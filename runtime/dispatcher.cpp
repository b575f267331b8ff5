#include "runtime/dispatcher.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace regroup::runtime {

dispatcher::dispatcher(rank_id first, int ranks, duration fence_grace, worker_sink& news)
    : first_{first}, news_{news}, fence_grace_{fence_grace},
      ranks_(static_cast<std::size_t>(ranks)) {}

/// Uses a link, if there is one. A worker that has written garbage there is killed.
template <class F>
void dispatcher::guarded(connection& to, F use) {
  if (!to.worker)
    return;
  try {
    use(*to.worker);
  } catch (const link_corrupt& error) {
    to.worker->kill(
        {fmt::format("it corrupted its link: {}", error.what()), fault_reason::garbled});
  }
}

template <class F>
void dispatcher::for_each_connection(F visit) {
  std::ranges::for_each(ranks_, visit);
  std::ranges::for_each(spares_, visit);
  std::ranges::for_each(dying_, visit);
}

void dispatcher::attach(rank_id rank, generation_id generation, std::unique_ptr<link> worker) {
  auto& slot = current(rank);
  if (slot.worker) {
    kill(rank, {"another worker took its place", fault_reason::requested, blame::nobody});
    receive_from(slot);
    detach(slot);
  }
  const auto spare = std::ranges::find(spares_, worker->worker_id(),
                                       [](const connection& c) { return c.worker->worker_id(); });
  if (spare == spares_.end()) {
    slot = {rank, generation, std::move(worker)};
    offer_modules(slot);
  } else {
    slot = std::move(*spare);
    slot.generation = generation;
    spares_.erase(spare);
  }
  news_.worker_ready(rank, generation);
}

void dispatcher::add_spare(rank_id rank, std::unique_ptr<link> worker) {
  auto& spare = spares_.emplace_back(connection{rank, 0, std::move(worker)});
  for (const auto& [id, arena] : arenas_.all()) {
    if (arena.users.contains(rank))
      map_into(spare, arena);
  }
  offer_modules(spare);
  tending_ = true;
}

void dispatcher::add_module(module_id module, module_kind kind, std::string_view contents) {
  const auto file = std::make_shared<unique_fd>(module_file::create(kind, contents));
  modules_[module] = {file};
  for_each_connection([&](connection& each) {
    guarded(each, [&](link& worker) { worker.send(offer_module{module}, {}, file); });
  });
  tending_ = true;
}

void dispatcher::warm_module(module_id module) {
  modules_.at(module).warm = true;
  for (auto& spare : spares_)
    instruct(spare, opcode::load, module);
}

void dispatcher::drop_module(module_id module) {
  modules_.erase(module);
  for_each_connection([&](connection& each) { instruct(each, opcode::unload, module); });
}

/// A worker that is needed at once loads each when a request needs it, and a fault in that is then
/// the request's.
void dispatcher::offer_modules(connection& to) {
  for (const auto& item : modules_) {
    guarded(to, [&](link& worker) { worker.send(offer_module{item.first}, {}, item.second.file); });
    if (item.second.warm && to.generation == 0)
      instruct(to, opcode::load, item.first);
  }
}

/// With no ticket, so the worker does not report on it.
void dispatcher::instruct(connection& to, opcode code, module_id module) {
  std::vector<std::byte> tail;
  encode(tail, {.code = code, .module = module}, {});
  const step head{.what = {.kind = step_kind::instruction}, .lane = lane_id::loading};
  guarded(to, [&](link& worker) { worker.send(head, tail, {}); });
  tending_ = true;
}

bool dispatcher::poll(time_point now) {
  bool moved = sent_ && flush();
  if (std::exchange(asleep_, false)) {
    for (auto& each : ranks_)
      guarded(each, [](link& worker) { worker.cancel_wakeup(); });
  }
  for (auto& each : ranks_) {
    // Read after the state, so that all that a dying worker had reported still counts.
    const bool lost = each.worker && each.worker->state() != life::running;
    receive_from(each);
    if (lost && each.worker->reason() == fault_reason::context_lost)
      throw context_lost{each.rank, each.worker->end().cause};
    if (lost)
      detach(each);
    moved |= lost;
  }
  moved |= notice_exits();
  moved |= tending_ && poll_spares(now);
  return flush() || moved;
}

bool dispatcher::flush() {
  bool moved = sent_ = false;
  for (auto& each : ranks_) {
    guarded(each, [&](link& worker) {
      moved |= worker.flush();
      if (worker.transferred())
        news_.transfer_moved(each.rank);
    });
  }
  return moved;
}

bool dispatcher::poll_spares(time_point now) {
  std::erase_if(spares_, [](const connection& c) { return c.worker->state() == life::exited; });
  bool moved = tending_ = false;
  wakeup_ = never;
  for (auto& spare : spares_) {
    receive_from(spare);
    guarded(spare, [&](link& worker) { moved |= worker.flush(); });
    tending_ |= spare.worker->backlogged() || !spare.dropping.empty();
  }
  for (auto& each : ranks_) {
    create_when_free(each, now);
    tending_ |= each.deferred;
  }
  return moved;
}

bool dispatcher::try_sleep(time_point now, bool expected) {
  if (!tending_ && !expected)
    return true;
  for (auto& each : ranks_)
    guarded(each, [](link& worker) { worker.request_wakeup(); });
  for (std::size_t i = 0; tending_ && i < spares_.size(); ++i)
    guarded(spares_[i], [](link& worker) { worker.request_wakeup(); });
  const bool moved = poll(now);
  asleep_ = true;
  return !moved;
}

void dispatcher::send(rank_id rank, const command& what, byte_view tail) {
  sent_ = true;
  if (const auto* mapped = std::get_if<map_arena>(&what)) {
    map(rank, mapped->arena);
  } else if (const auto* dropped = std::get_if<drop_arena>(&what)) {
    drop(dropped->arena);
  } else if (const auto* wanted = std::get_if<create_arena>(&what)) {
    current(rank).growing = *wanted;
    current(rank).deferred = true;
    current(rank).deferred_until = never;
    tending_ = true;
  } else {
    guarded(current(rank), [&](link& worker) { worker.send(what, tail, {}); });
  }
}

void dispatcher::transfer(rank_id rank, const step& what, const payload& data) {
  guarded(current(rank), [&](link& worker) { worker.transfer(what, data); });
}

void dispatcher::kill(rank_id rank, epitaph why) {
  if (const auto& worker = current(rank).worker)
    worker->kill(std::move(why));
}

void dispatcher::entrust(rank_id rank, bool user_code) {
  if (const auto& worker = current(rank).worker)
    worker->entrust(user_code);
}

std::uint64_t dispatcher::last_taken(rank_id rank) const {
  const auto& worker = current(rank).worker;
  return worker ? worker->last_taken() : 0;
}

memory_reading dispatcher::device_memory(rank_id rank) const {
  const auto& worker = current(rank).worker;
  return worker ? memory_reading{worker->gauges().device_total, worker->gauges().device_free}
                : memory_reading{};
}

void dispatcher::receive_from(connection& from) {
  // Bounded, so that a worker which floods its ring cannot hold the world's turn.
  constexpr int most_reports = 1024;
  guarded(from, [&](link& worker) {
    for (int i = 0; i < most_reports; ++i) {
      auto news = worker.receive();
      if (!news)
        return;
      if (const auto* dropped = std::get_if<arena_dropped>(&news->message))
        from.dropping.erase(dropped->arena);
      if (from.generation == 0)
        continue;
      keep_arena(from, *news);
      news_.receive(from.rank, from.generation, news->message, news->tail);
    }
  });
}

void dispatcher::detach(connection& from) {
  const auto& gone = dying_.emplace_back(std::exchange(from, {}));
  news_.worker_lost(gone.rank, gone.generation, gone.worker->reason());
}

bool dispatcher::notice_exits() {
  return 0 != std::erase_if(dying_, [&](const connection& gone) {
           if (gone.worker->state() != life::exited)
             return false;
           news_.worker_exited(gone.rank, gone.generation, gone.worker->end());
           return true;
         });
}

/// An arena whose descriptor did not arrive would die with its worker, so it counts as refused.
void dispatcher::keep_arena(connection& from, delivery<report>& news) {
  const auto* created = std::get_if<arena_created>(&news.message);
  if (created == nullptr || created->arena == 0 || created->arena != from.growing.arena ||
      !news_.awaits_arena(from.rank, created->arena))
    return;
  const auto wanted = std::exchange(from.growing, {});
  if (const auto refusal = arenas_.keep(wanted, from.rank, std::move(news.descriptor))) {
    from.worker->send(drop_arena{wanted.arena}, {}, {});
    news.message = arena_refused{wanted.arena};
    news.tail = bytes_of(*refusal);
  } else {
    from.mapped.insert(wanted.arena);
    map(from.rank, wanted.arena);
  }
}

void dispatcher::map(rank_id rank, arena_id arena) {
  auto& kept = arenas_.all().at(arena);
  kept.users.insert(rank);
  map_into(current(rank), kept);
  for (auto& spare : spares_) {
    if (spare.rank == rank)
      map_into(spare, kept);
  }
  tending_ = true;
}

void dispatcher::map_into(connection& to, const arena_keeper::kept& arena) {
  guarded(to, [&](link& worker) {
    if (to.mapped.insert(arena.what.arena).second)
      worker.send(arena.what, {}, arena.descriptor);
  });
}

/// The ledger tells each worker that it knows to map the arena. The first time, all are told.
void dispatcher::drop(arena_id arena) {
  const auto gone = arenas_.all().extract(arena);
  for_each_connection([&](connection& each) {
    if (!gone || each.mapped.erase(arena) == 0)
      return;
    each.dropping[arena] = gone.mapped().owner;
    guarded(each, [&](link& worker) { worker.send(drop_arena{arena}, {}, {}); });
  });
  tending_ = true;
}

void dispatcher::create_when_free(connection& in, time_point now) {
  if (!in.deferred)
    return;
  in.deferred_until = std::min(in.deferred_until, later(now, fence_grace_));
  const bool overdue = in.deferred_until <= now;
  bool held = false;
  for_each_connection([&](const connection& other) {
    if (std::ranges::none_of(other.dropping, [&](auto arena) { return arena.second == in.rank; }))
      return;
    held = true;
    if (!overdue)
      wakeup_ = std::min(wakeup_, in.deferred_until);
    else if (&other != &in)
      other.worker->kill({fmt::format("it did not drop an arena within fence_grace ({:g} s)",
                                      seconds(fence_grace_)),
                          fault_reason::stuck, blame::nobody});
  });
  in.deferred = held;
  if (!held)
    guarded(in, [&](link& worker) { worker.send(in.growing, {}, {}); });
}

} // namespace regroup::runtime
