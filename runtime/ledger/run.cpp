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

/// Holds each step back until the next, so that the last of a ticket can be marked as such.
class step_writer {
public:
  step_writer(command_sink& commands, rank_id rank) : commands_{commands}, rank_{rank} {}

  void add(const step& next) {
    if (held_) {
      held_->last = false;
      commands_.send(rank_, *held_, {});
    }
    held_ = next;
  }

  void finish() {
    ensure(held_.has_value(), "a share that is sent has a step");
    if (held_)
      commands_.send(rank_, *held_, {});
  }

private:
  command_sink& commands_;
  rank_id rank_;
  std::optional<step> held_;
};

} // namespace

void ledger::receive(rank_id rank, generation_id generation, const report& what, byte_view tail) {
  if (!record(rank).up() || record(rank).generation != generation)
    return;
  std::visit(overloaded{
                 [&](const finished& r) { on_finished(rank, generation, r.ticket); },
                 [&](const arena_created& r) { on_arena(rank, r.arena, std::nullopt); },
                 [&](const arena_refused& r) { on_arena(rank, r.arena, text_of(tail)); },
                 [&](const connected& r) { on_connected(rank, r.comm); },
                 [&](const rendezvous& r) { on_rendezvous(rank, r.comm, tail); },
                 [&](const drained& r) { on_drained(rank, r.comm); },
                 [&](const comm_failed& r) {
                   if (current(r.comm, rank) != nullptr)
                     strike(r.comm.team, rank, std::string{text_of(tail)});
                 },
             },
             what);
  settle();
}

std::size_t ledger::in_flight() const {
  return static_cast<std::size_t>(std::count_if(entries_.begin(), entries_.end(),
                                                [](const entry& e) { return e.outstanding != 0; }));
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
    } else if (!ranks_to_serve_.empty()) {
      serve_memory(take_last(ranks_to_serve_));
    } else if (!teams_to_serve_.empty()) {
      serve_team(take_last(teams_to_serve_));
    } else {
      return;
    }
  }
}

void ledger::start(entry& e) {
  for (const auto& used : e.job.parts) {
    if (used.input.empty())
      continue;
    const auto& source = allocations_[used.input.allocation];
    if (source.lost.empty())
      continue;
    if (const auto lost = source.lost.first_in(used.input.range); !lost.empty()) {
      const auto size = size_of(source.type);
      fail(e, {errc::data_lost, source.rank,
               fmt::format("elements [{}, {}) of an input's allocation were lost when an earlier "
                           "request failed: overwrite them first",
                           lost.begin / size, lost.end / size)});
      return;
    }
  }
  find_memory(e);
}

void ledger::dispatch(entry& e) {
  if (e.job.collective()) {
    e.at = stage::queued;
    teams_[e.job.team].queue.push_back(e.index);
    teams_to_serve_.push_back(e.job.team);
  } else {
    e.at = stage::local;
    e.shares.front().state = share::phase::unsent;
    e.unfinished = 1;
    send_local(e, 0);
  }
}

void ledger::launch(entry& e, team_record& team) {
  e.at = stage::running;
  e.epoch = team.epoch;
  for (const auto& what : e.job.operations) {
    if (const auto reason = forbidden_.find(what.type); reason != forbidden_.end()) {
      fail(e, {errc::unsupported, no_rank, reason->second});
      return;
    }
  }
  replays_ += e.attempts != 0 ? 1 : 0;
  ++e.attempts;
  for (std::uint32_t member = 0; member < e.shares.size(); ++member) {
    if (e.shares[member].state != share::phase::idle)
      send_collective(e, member);
  }
  e.unfinished = e.outstanding;
  if (e.unfinished == 0)
    succeed(e);
  else
    open_in(team.collectives);
}

void ledger::send_collective(entry& e, std::uint32_t member) {
  const auto which = issue(e, member);
  auto scratch = e.shares[member].scratch;
  step_writer steps{commands_, e.shares[member].rank};
  for (std::size_t i = 0; i < e.job.operations.size(); ++i) {
    const auto& what = e.job.operations[i];
    const auto& used = e.job.part_of(i, member);
    if (used.idle())
      continue;
    const bool staged = e.stages(used);
    steps.add({.ticket = which,
               .comm = {e.job.team, e.epoch},
               .kind = what.kind,
               .type = what.type,
               .reduction = what.reduction,
               .count = what.count,
               .input = place_of(used.input),
               .output = staged ? scratch : place_of(used.output)});
    scratch = scratch + (staged ? scratch_bytes(used) : 0);
  }
  steps.finish();
}

/// Does nothing while the rank has no worker: `worker_ready` sends what is left unsent.
void ledger::send_local(entry& e, std::uint32_t member) {
  auto& piece = e.shares[member];
  auto& rank = record(piece.rank);
  if (!rank.up())
    return;
  if (!e.job.collective() && e.job.parts.front().idle()) {
    piece.state = share::phase::idle;
    succeed(e);
    return;
  }
  const bool again = piece.attempt != 0;
  replays_ += again ? 1 : 0;
  e.attempts += again || e.attempts == 0 ? 1 : 0;
  const auto which = issue(e, member);
  open_in(rank.local);

  if (!e.job.collective()) {
    const auto& what = e.job.operations.front();
    const auto& used = e.job.parts.front();
    const step only{.ticket = which,
                    .kind = what.kind,
                    .count = what.count,
                    .input = place_of(used.input),
                    .output = place_of(used.output)};
    // The entry keeps an upload's data until it is all there, so an upload only rolls forward.
    e.committed = what.kind == step_kind::upload;
    if (what.kind == step_kind::zero)
      commands_.send(piece.rank, only, {});
    else
      commands_.transfer(piece.rank, only, e.job.payload);
    return;
  }

  auto scratch = piece.scratch;
  step_writer steps{commands_, piece.rank};
  for (std::size_t i = 0; i < e.job.operations.size(); ++i) {
    if (const auto& used = e.job.part_of(i, member); e.stages(used) && !used.output.empty()) {
      steps.add({.ticket = which,
                 .kind = step_kind::copy,
                 .count = used.output.range.size(),
                 .input = scratch,
                 .output = place_of(used.output)});
      scratch = scratch + scratch_bytes(used);
    }
  }
  steps.finish();
}

ticket ledger::issue(entry& e, std::uint32_t member) {
  auto& piece = e.shares[member];
  piece.state = share::phase::sent;
  piece.attempt = ++last_attempt_;
  piece.generation = record(piece.rank).generation;
  ++e.outstanding;
  return {e.index, member, piece.attempt};
}

void ledger::on_finished(rank_id id, generation_id generation, const ticket& which) {
  if (which.entry >= entries_.slots())
    return;
  auto& e = entries_[which.entry];
  // After an abort a stream reports success for work that it never did, so `fencing` takes none.
  if ((e.at != stage::running && e.at != stage::local) || which.member >= e.shares.size())
    return;
  auto& piece = e.shares[which.member];
  if (piece.state != share::phase::sent || piece.attempt != which.attempt || piece.rank != id ||
      piece.generation != generation)
    return;
  piece.state = share::phase::done;
  --e.outstanding;
  --e.unfinished;

  if (e.at == stage::local) {
    close_in(record(id).local);
    if (e.answered && e.committed)
      complete_shares(e);
    if (e.unfinished == 0)
      e.answered ? retire(e) : succeed(e);
  } else if (e.unfinished == 0) {
    auto& team = teams_[e.job.team];
    close_in(team.collectives);
    team.strikes = 0;
    if (!team.queue.empty())
      teams_to_serve_.push_back(e.job.team);
    e.answered ? retire(e) : commit(e);
  }
}

/// The commit point: every rank holds its result, and no in-place buffer has been touched yet.
void ledger::commit(entry& e) {
  e.at = stage::local;
  e.committed = true;
  for (std::uint32_t member = 0; member < e.shares.size(); ++member) {
    if (auto& piece = e.shares[member]; piece.needs != 0) {
      piece.state = share::phase::unsent;
      piece.attempt = 0;
      ++e.unfinished;
      send_local(e, member);
    }
  }
  if (e.unfinished == 0)
    succeed(e);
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
