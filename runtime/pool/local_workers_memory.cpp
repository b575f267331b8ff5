// The local workers' part in arenas: who maps them, when they are made, and what a lost GPU costs.

#include "runtime/pool/local_workers.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace regroup::runtime {

/// An arena whose descriptor did not arrive would die with its worker, so it counts as refused.
void local_workers::keep_arena(connection& from, delivery<report>& news) {
  const auto* created = std::get_if<arena_created>(&news.message);
  if (created == nullptr || created->arena == 0 || created->arena != from.growing.arena ||
      !news_->awaits_arena(from.rank, created->arena))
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

void local_workers::map(rank_id rank, arena_id arena) {
  auto& kept = arenas_.all().at(arena);
  kept.users.insert(rank);
  map_into(current(rank), kept);
  for (auto& spare : spares_) {
    if (spare.rank == rank)
      map_into(spare, kept);
  }
  tending_ = true;
}

void local_workers::map_into(connection& to, const arena_keeper::kept& arena) {
  guarded(to, [&](link& worker) {
    auto what = arena.what;
    what.lent = arena.owner != to.rank;
    what.address = what.lent ? 0 : what.address;
    if (arena.descriptor && to.mapped.insert(what.arena).second)
      worker.send(what, {}, arena.descriptor);
  });
}

/// The ledger tells each worker that it knows to map the arena. The first time, all are told.
void local_workers::drop(arena_id arena) {
  const auto gone = arenas_.all().extract(arena);
  for_each_connection([&](connection& each) {
    if (!gone || each.mapped.erase(arena) == 0)
      return;
    each.dropping[arena] = gone.mapped().owner;
    guarded(each, [&](link& worker) { worker.send(drop_arena{arena}, {}, {}); });
  });
  tending_ = true;
}

/// Each link keeps its order, so no work that is sent from now on can write to the arena.
void local_workers::seal(arena_id arena) {
  if (const auto kept = arenas_.all().find(arena); kept != arenas_.all().end())
    kept->second.what.sealed = true;
  for_each_connection([&](connection& each) {
    if (each.mapped.contains(arena))
      guarded(each, [&](link& worker) { worker.send(seal_arena{arena}, {}, {}); });
  });
  tending_ = true;
}

/// The ledger asks the rank's next worker for that memory, so this one must not keep it.
void local_workers::abandon_growth(connection& retired) {
  const auto arena = std::exchange(retired.growing, {}).arena;
  if (arena == 0 || retired.deferred)
    return;
  retired.dropping[arena] = retired.rank;
  guarded(retired, [&](link& worker) { worker.send(drop_arena{arena}, {}, {}); });
}

void local_workers::create_when_free(connection& in, time_point now) {
  if (!in.deferred)
    return;
  in.deferred_until = std::min(in.deferred_until, later(now, fence_grace_));
  const bool overdue = in.deferred_until <= now;
  bool held = false;
  for_each_connection([&](const connection& other) {
    if (std::ranges::none_of(other.dropping, [&](auto arena) { return arena.second == in.rank; }))
      return;
    // A retired worker may be inside a long kernel, which it is to finish.
    if (overdue && std::ranges::any_of(retired_, [&](auto& each) { return &each == &other; }))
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
  if (held)
    return;
  in.growing.address = arenas_.address_for(in.growing, in.rank);
  guarded(in, [&](link& worker) { worker.send(in.growing, {}, {}); });
}

/// The worker had no descriptor to spare when it was lent the arena.
void local_workers::lend_again(connection& to, arena_id arena) {
  const auto kept = arenas_.all().find(arena);
  if (kept != arenas_.all().end() && kept->second.owner != to.rank && to.mapped.erase(arena) != 0)
    map_into(to, kept->second);
}

void local_workers::lose_device(rank_id rank, const std::string& cause) {
  if (gpus_.empty() || bare_.contains(rank))
    return;
  auto& loss = losses_.emplace_back(lost_gpu{{}, cause});
  for (rank_id id = first_; id < first_ + std::ssize(ranks_); ++id) {
    if (gpus_[static_cast<std::size_t>(id)].uuid == gpus_[static_cast<std::size_t>(rank)].uuid)
      loss.ranks.push_back(id);
  }
  bare_.insert(loss.ranks.begin(), loss.ranks.end());
  for_each_connection([&](connection& each) {
    if (each.worker && loss.has(each.rank))
      each.worker->kill({cause, fault_reason::device_lost, blame::nobody});
  });
  for_each_serving([&](connection& each) {
    if (each.worker && loss.has(each.rank))
      set_aside(each);
  });
  for (auto& [id, arena] : arenas_.all()) {
    if (arena.what.kind == memory_kind::device && loss.has(arena.owner)) {
      arena = {arena.what, arena.owner, nullptr};
      arena.what.sealed = false;
    }
  }
}

/// The ledger takes the ranks' workers for gone when it hears of a loss. They could still write to
/// host buffers, so it hears only when they are.
void local_workers::report_losses() {
  std::erase_if(losses_, [&](const lost_gpu& loss) {
    if (std::ranges::any_of(dying_, [&](const connection& gone) {
          return loss.has(gone.rank) && gone.worker->state() != life::exited;
        }))
      return false;
    news_->node_lost(loss.ranks,
                     "the memory of its GPU was lost, as a worker there ended because " +
                         loss.cause);
    tending_ = true;
    return true;
  });
}

bool local_workers::is_being_lost(rank_id rank) const {
  return std::ranges::any_of(losses_, [&](const lost_gpu& loss) { return loss.has(rank); });
}

/// Has the rank's lost arenas made again under their old ids, one at a time, and then announces the
/// worker.
void local_workers::restore_or_announce(connection& next) {
  if (!next.worker || next.announced || next.growing.arena != 0 || is_being_lost(next.rank))
    return;
  bare_.erase(next.rank);
  for (const auto& [id, arena] : arenas_.all()) {
    if (arena.owner == next.rank && !arena.descriptor) {
      send(next.rank, create_arena{id, arena.what.bytes}, {});
      return;
    }
  }
  next.announced = true;
  news_->worker_ready(next.rank, next.generation, next.as_standby().generation);
}

/// The ledger does not know the worker yet, so it neither waits for its reports nor times it.
void local_workers::watch_restoring(connection& each, time_point now) {
  if (!each.worker || each.announced)
    return;
  tending_ = true;
  each.restore_by = std::min(each.restore_by, later(now, start_limit_));
  if (now < each.restore_by)
    wakeup_ = std::min(wakeup_, each.restore_by);
  else
    each.worker->kill({fmt::format("it did not reserve its memory within start_limit ({:g} s)",
                                   seconds(start_limit_)),
                       fault_reason::stuck});
}

void local_workers::take_restored(connection& from, delivery<report>& news) {
  if (!std::holds_alternative<arena_created>(news.message) &&
      !std::holds_alternative<arena_refused>(news.message))
    return;
  const auto id = std::exchange(from.growing, {}).arena;
  const auto kept = arenas_.all().find(id);
  if (kept == arenas_.all().end()) {
    from.worker->send(drop_arena{id}, {}, {});
  } else if (!news.descriptor) {
    from.worker->kill({fmt::format("there was no room for the buffers that the rank had before: {}",
                                   text_of(news.tail)),
                       fault_reason::resource_limit, blame::nobody});
    return;
  } else {
    arenas_.keep(
        {.arena = id, .bytes = kept->second.what.bytes, .address = kept->second.what.address},
        from.rank, std::move(news.descriptor));
    from.mapped.insert(id);
    map(from.rank, id);
  }
  restore_or_announce(from);
}

/// Recovering comes before being ready for the next fault.
void local_workers::dismiss_spares_beside(rank_id rank) {
  for (auto& spare : spares_) {
    if (!gpus_.empty() && gpus_[static_cast<std::size_t>(spare.rank)].uuid ==
                              gpus_[static_cast<std::size_t>(rank)].uuid)
      spare.worker->kill(
          {"a communicator needed its GPU memory", fault_reason::resource_limit, blame::nobody});
  }
}

} // namespace regroup::runtime
