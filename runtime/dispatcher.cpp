#include "runtime/dispatcher.hpp"

#include <fmt/core.h>

#include <system_error>

namespace regroup::runtime {

dispatcher::dispatcher(const config& settings, std::uint64_t world, reply_sink& replies)
    : ledger_{settings, world, *this, replies}, ranks_(static_cast<std::size_t>(settings.ranks)) {}

void dispatcher::attach(rank_id rank, generation_id generation, std::unique_ptr<link> worker) {
  if (current(rank).worker) {
    kill(rank, "another worker took its place", blame::nobody);
    detach(rank);
  }
  current(rank) = {rank, generation, std::move(worker)};
  ledger_.worker_ready(rank, generation);
}

bool dispatcher::poll() {
  bool moved = std::exchange(sent_, false) && flush();
  if (std::exchange(asleep_, false)) {
    for (rank_id rank = 0; rank < std::ssize(ranks_); ++rank)
      guarded(rank, [](link& worker) { worker.cancel_wakeup(); });
  }
  for (rank_id rank = 0; rank < std::ssize(ranks_); ++rank) {
    const auto& worker = current(rank).worker;
    if (!worker)
      continue;
    // Read after the state, so that all that a dying worker had reported still counts.
    const bool lost = worker->state() != life::running;
    guarded(rank, [&](link& from) { receive_from(rank, from); });
    if (lost) {
      detach(rank);
      moved = true;
    }
  }
  moved |= notice_exits();
  return flush() || moved;
}

bool dispatcher::flush() {
  bool moved = sent_ = false;
  for (rank_id rank = 0; rank < std::ssize(ranks_); ++rank)
    guarded(rank, [&](link& worker) {
      moved |= worker.flush();
      if (worker.transferred())
        ledger_.transfer_moved(rank);
    });
  return moved;
}

bool dispatcher::try_sleep() {
  if (!ledger_.expects_reports())
    return true;
  for (rank_id rank = 0; rank < std::ssize(ranks_); ++rank)
    guarded(rank, [](link& worker) { worker.request_wakeup(); });
  const bool moved = poll();
  asleep_ = true;
  return !moved;
}

void dispatcher::send(rank_id rank, const command& what, byte_view tail) {
  sent_ = true;
  shared_fd descriptor;
  if (const auto* mapped = std::get_if<map_arena>(&what))
    descriptor = arenas_.at(mapped->arena).descriptor;
  else if (const auto* dropped = std::get_if<drop_arena>(&what))
    arenas_.erase(dropped->arena);
  guarded(rank, [&](link& worker) { worker.send(what, tail, std::move(descriptor)); });
}

void dispatcher::transfer(rank_id rank, const step& what, const payload& data) {
  guarded(rank, [&](link& worker) { worker.transfer(what, data); });
}

void dispatcher::kill(rank_id rank, std::string cause, blame whom) {
  if (const auto& worker = current(rank).worker)
    worker->kill(std::move(cause), whom);
}

/// Uses the rank's link, if it has one. A worker that has written garbage there is killed.
template <class F>
void dispatcher::guarded(rank_id rank, F use) {
  const auto& worker = current(rank).worker;
  if (!worker)
    return;
  try {
    use(*worker);
  } catch (const link_corrupt& error) {
    worker->kill(fmt::format("it corrupted its link: {}", error.what()), blame::worker);
  }
}

void dispatcher::receive_from(rank_id rank, link& worker) {
  // Bounded, so that a worker which floods its ring cannot hold the world's turn.
  constexpr int most_reports = 1024;
  for (int i = 0; i < most_reports; ++i) {
    auto news = worker.receive();
    if (!news)
      return;
    keep_arena(rank, *news);
    ledger_.receive(rank, current(rank).generation, news->message, news->tail);
  }
}

/// An arena whose descriptor did not arrive would die with its worker, so it counts as refused.
void dispatcher::keep_arena(rank_id rank, delivery<report>& news) {
  const auto* created = std::get_if<arena_created>(&news.message);
  if (created == nullptr || created->arena == 0 ||
      created->arena != ledger_.rank(rank).growing.arena)
    return;
  const auto& wanted = ledger_.rank(rank).growing;
  const auto refuse = [&](std::string_view why) {
    send(rank, drop_arena{wanted.arena}, {});
    news.message = arena_refused{wanted.arena};
    news.tail = bytes_of(why);
  };
  if (!news.descriptor) {
    refuse("the service may open no more descriptors");
    return;
  }
  held_arena kept{std::make_shared<unique_fd>(std::move(news.descriptor))};
  try {
    if (wanted.kind == memory_kind::host)
      kept.mapped = std::make_shared<mapping>(*kept.descriptor, wanted.bytes);
    arenas_[wanted.arena] = std::move(kept);
  } catch (const std::system_error&) {
    refuse("the service cannot map it");
  }
}

std::shared_ptr<std::byte> dispatcher::host_address(place where) const {
  if (where.arena == 0)
    return nullptr;
  const auto& mapped = arenas_.at(where.arena).mapped;
  return {mapped, mapped->bytes().data() + where.offset};
}

void dispatcher::detach(rank_id rank) {
  const auto generation = current(rank).generation;
  dying_.push_back(std::exchange(current(rank), {}));
  ledger_.worker_lost(rank, generation);
}

bool dispatcher::notice_exits() {
  return 0 != std::erase_if(dying_, [&](const connection& gone) {
           if (gone.worker->state() != life::exited)
             return false;
           ledger_.worker_exited(gone.rank, gone.generation);
           return true;
         });
}

} // namespace regroup::runtime
