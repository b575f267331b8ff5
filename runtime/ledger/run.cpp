// Execution: entries whose turn has come go to the workers, and their completions come back.

#include "runtime/base/ensure.hpp"
#include "runtime/base/overloaded.hpp"
#include "runtime/ledger/ledger.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace regroup::runtime {
namespace {

template <class T>
T take_last(std::vector<T>& items) {
  const auto item = items.back();
  items.pop_back();
  return item;
}

} // namespace

void ledger::receive(rank_id rank, generation_id generation, const report& what, byte_view tail) {
  if (!record(rank).up() || record(rank).generation != generation)
    return;
  std::visit(overloaded{
                 [&](const finished& r) { on_finished(rank, r); },
                 [&](const returned& r) { on_returned(rank, r.ticket, text_of(tail)); },
                 [&](const step_failed& r) { on_step_failed(rank, r, text_of(tail)); },
                 [&](const arena_created& r) { on_arena(rank, r.arena, std::nullopt); },
                 [&](const arena_refused& r) {
                   on_arena(rank, r.arena,
                            arena_refusal{std::string{text_of(tail)}, r.for_good != 0});
                 },
                 [&](const arena_dropped& r) { on_dropped(rank, r.arena); },
                 [&](const connected& r) { on_connected(rank, r.comm); },
                 [&](const rendezvous& r) { on_rendezvous(rank, r.comm, tail); },
                 [&](const drained& r) { on_drained(rank, r.comm); },
                 [&](const closed& r) {
                   std::erase_if(record(rank).closings,
                                 [&](const fence_debt& debt) { return debt.comm == r.comm; });
                   note_release();
                 },
                 [&](const comm_failed& r) {
                   if (current(r.comm, rank) != nullptr)
                     strike(r.comm.team, rank, std::string{text_of(tail)}, r.lacks);
                 },
             },
             what);
  settle();
}

std::optional<caller_id> ledger::caller_of(std::uint32_t entry) const {
  if (entry >= entries_.slots() || entries_[entry].answered)
    return std::nullopt;
  return entries_[entry].requesters.front().caller;
}

bool ledger::expects_reports() const {
  const auto owes = [](const rank_record& r) {
    return r.local.open != 0 || !r.debts.empty() || !r.closings.empty();
  };
  return open_entries() != 0 || std::ranges::any_of(ranks_, owes) ||
         std::ranges::count(teams_, team_record::phase::connecting, &team_record::state) != 0;
}

/// Failures come first: an entry that is doomed must not start because its way has been cleared.
void ledger::settle() {
  for (;;) {
    if (!doomed_.empty()) {
      auto [ref, why] = std::move(doomed_.front());
      doomed_.pop_front();
      if (auto* e = find(ref))
        fail(*e, std::move(why));
    } else if (!order_.unblocked().empty()) {
      for (const auto index : order_.unblocked()) {
        if (auto& e = entries_[index]; e.at == stage::waiting && --e.blockers == 0)
          ready_.push_back(index);
      }
      order_.unblocked().clear();
    } else if (!order_.vacated().empty()) {
      free_allocation(take_last(order_.vacated()));
    } else if (!ready_.empty()) {
      auto& e = entries_[ready_.front()];
      ready_.pop_front();
      if (e.at == stage::waiting)
        start(e);
    } else if (!to_resume_.empty()) {
      auto* e = find(to_resume_.front());
      to_resume_.pop_front();
      if (e != nullptr)
        resume(*e);
    } else if (!ranks_to_serve_.empty()) {
      const auto id = take_last(ranks_to_serve_);
      serve_memory(id);
      serve_transfers(record(id));
      serve_programs(id);
    } else if (!teams_to_serve_.empty()) {
      serve_team(take_last(teams_to_serve_));
    } else {
      return;
    }
  }
}

void ledger::start(entry& e) {
  if (auto lost = allocations_.any_lost() ? check_not_lost(e.job) : std::nullopt)
    fail(e, std::move(*lost));
  else if (!e.awaits_spares || !waits_for_spares(e))
    find_memory(e);
}

std::optional<failure> ledger::check_not_lost(const job& work) const {
  std::optional<failure> problem;
  work.for_each_input([&](const region& read) {
    if (const auto lost = allocations_.first_lost(read); !problem && !lost.empty()) {
      const auto& source = allocations_[read.allocation];
      const auto size = size_of(source.type);
      problem = {errc::data_lost, source.rank,
                 fmt::format("elements [{}, {}) of an input's allocation were lost when an earlier "
                             "request, their GPU or their node failed: overwrite them first",
                             lost.begin / size, lost.end / size)};
    }
  });
  return problem;
}

void ledger::dispatch(entry& e) {
  if (e.job.program) {
    e.job.program->phases.empty() ? succeed(e) : hold_program(e);
  } else if (e.job.collective() || e.job.transfer()) {
    enqueue(e);
  } else if (e.job.is(step_kind::lease)) {
    offer_lease(e);
  } else if (e.job.operations.empty() || e.job.is(step_kind::await)) {
    succeed(e);
  } else {
    run_locally(e);
  }
}

void ledger::enqueue(entry& e) {
  e.at = stage::queued;
  e.in_line = window_of(e).queue.add({.entry = e.index, .turn = e.turn()});
  serve_later(e);
}

window& ledger::window_of(const entry& e) {
  if (e.job.collective())
    return teams_[e.job.team].work;
  auto& rank = record(e.job.ranks.front());
  return e.job.writes == memory_kind::host ? rank.downloads : rank.uploads;
}

void ledger::serve_later(const entry& e) {
  if (e.job.collective())
    teams_to_serve_.push_back(e.job.team);
  else
    ranks_to_serve_.push_back(e.job.ranks.front());
}

void ledger::serve_transfers(rank_record& rank) {
  for (auto* work : {&rank.uploads, &rank.downloads}) {
    while (rank.up() && !work->queue.empty() && work->load < transfer_window) {
      auto& e = entries_[work->queue.take_front()];
      work->load += e.weight;
      run_locally(e);
    }
  }
}

void ledger::run_locally(entry& e) {
  e.at = stage::local;
  e.started = now_;
  e.shares.front().state = share::phase::unsent;
  e.unfinished = 1;
  note_launched(e);
  send_local(e, 0);
}

void ledger::transfer_moved(rank_id rank) {
  record(rank).local.last_progress = now_;
}

/// Sends all that waits and that the window has room for, as one batch.
void ledger::launch_queued(team_record& team) {
  auto* batch =
      engine_ == engine_kind::nccl ? std::ranges::find(team.batches, 0U) : team.batches.begin();
  if (batch == team.batches.end())
    return;
  while (!team.work.queue.empty() && team.work.load < collective_window &&
         team.collectives.open < team.most_open) {
    auto& e = entries_[team.work.queue.take_front()];
    launch(e, team, static_cast<std::uint32_t>(batch - team.batches.begin()));
  }
  start_batch(team);
}

void ledger::start_batch(const team_record& team) {
  if (direct())
    return;
  for (const auto id : team.ranks) {
    if (std::exchange(record(id).awaits_launch, false))
      commands_.send(id, runtime::start_batch{}, {});
  }
}

void ledger::launch(entry& e, team_record& team, std::uint32_t batch) {
  e.at = stage::running;
  e.epoch = team.epoch;
  if (e.job.program) { // its steps run in order, so they share no group with others
    start_batch(team);
    send_collective(e);
    start_batch(team);
  } else {
    begin_attempt(e);
    send_collective(e);
  }
  e.unfinished = e.outstanding;
  if (e.unfinished == 0) {
    succeed(e);
    return;
  }
  open_in(team.collectives);
  team.work.load += e.weight;
  e.batch = batch;
  ++team.batches.at(batch);
}

/// The entry that an untrusted ticket names, if this rank's worker has that share in flight.
entry* ledger::holder_of(rank_id id, const ticket& which) {
  if (which.entry >= entries_.slots())
    return nullptr;
  auto& e = entries_[which.entry];
  // After an abort a stream reports success for work that it never did, so `fencing` takes none.
  if (e.at == stage::unused || e.at == stage::fencing || which.member >= e.shares.size())
    return nullptr;
  const auto& piece = e.shares[which.member];
  const bool held = piece.state == share::phase::sent && piece.attempt == which.attempt &&
                    piece.runner == id && piece.generation == record(id).generation;
  return held ? &e : nullptr;
}

void ledger::on_finished(rank_id id, const finished& news) {
  constexpr duration longest_time = std::chrono::hours{24}; // so that no sum overflows
  auto* holder = holder_of(id, news.ticket);
  if (holder == nullptr)
    return;
  auto& e = *holder;
  auto& piece = e.shares[news.ticket.member];
  take_back(e, piece);
  piece.state = share::phase::done;
  e.slowest = std::max(e.slowest, std::min(news.time, longest_time));
  if (--e.unfinished == 0)
    e.device_time += std::exchange(e.slowest, {});

  if (e.at == stage::computing) {
    close_in(record(id).lanes.at(static_cast<std::size_t>(lane_of(e))));
    drive(e);
  } else if (e.at == stage::local) {
    close_in(record(id).local);
    if (e.answered && e.committed)
      complete_shares(e);
    if (e.unfinished == 0 || (e.abandoned && e.outstanding == 0))
      e.answered ? retire(e) : succeed(e);
  } else if (e.unfinished == 0) {
    auto& team = teams_[e.job.team];
    close_in(team.collectives);
    team.strikes = 0;
    team.replaced = false;
    team.most_open = std::min(2 * team.most_open, most_in_window);
    team.work.load -= e.weight;
    --team.batches.at(e.batch);
    if (!team.work.queue.empty())
      serve_later(e);
    if (e.job.program)
      drive(e);
    else
      e.answered ? retire(e) : commit(e);
  }
}

/// The commit point: every result is there, and no in-place buffer has been touched yet.
void ledger::commit(entry& e) {
  e.at = stage::local;
  e.committed = true;
  e.slices = 0;
  if (e.stages && direct()) {
    plan_.plan_direct(e);
    if (!plan_.empty())
      divide(e);
  }
  for (std::uint32_t member = 0; e.stages && member < e.shares.size(); ++member) {
    auto& piece = e.shares[member];
    if (direct() ? member < e.slices : piece.needs != 0) {
      piece.state = share::phase::unsent;
      piece.attempt = 0;
      ++e.unfinished;
      send_local(e, member);
    } else if (piece.state != share::phase::idle) {
      piece.state = share::phase::done;
    }
  }
  if (e.unfinished == 0)
    succeed(e);
}

void ledger::note_launched(entry& e) {
  if (e.among_launched != none)
    return;
  auto& launched = e.job.collective() ? teams_[e.job.team].launched : launched_locally_;
  e.among_launched = static_cast<std::uint32_t>(launched.size());
  launched.push_back(e.index);
}

void ledger::forget_launched(entry& e) {
  if (e.among_launched == none)
    return;
  auto& launched = e.job.collective() ? teams_[e.job.team].launched : launched_locally_;
  entries_[launched.back()].among_launched = e.among_launched;
  launched[std::exchange(e.among_launched, none)] = launched.back();
  launched.pop_back();
}

void ledger::open_in(lane& where) {
  if (where.open++ == 0) {
    where.last_progress = now_;
    wake_at(later(now_, settings_.run_limit));
  }
}

void ledger::close_in(lane& where) {
  ensure(where.open != 0, "a lane closes only what it opened");
  --where.open;
  where.last_progress = now_;
}

} // namespace regroup::runtime
