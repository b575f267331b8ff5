// A program's way from its turn to its verdict, pass by pass.
//
// What a replayable program updates is saved in a pass of its own, so the world knows that the
// backup is whole before anything is overwritten. It is restored before a replay, and after a
// failure, while later requests on those ranges wait.

#include "runtime/ledger/ledger.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace regroup::runtime {
namespace {

using enum program::pass_kind;

/// A fault cuts off all that a worker holds, so it gets only enough to keep it busy.
constexpr std::uint32_t most_attempts = 64;

std::uint32_t steps_in_pass(const job& work, std::uint32_t member) {
  const auto& run = *work.program;
  const auto in_phase = [&](const program::step& step) { return work.involves(step, member); };
  const auto saved = [&](const use& used) { return used.member == member && run.saves(used); };
  return static_cast<std::uint32_t>(run.pass == running
                                        ? std::ranges::count_if(run.steps_of_phase(), in_phase)
                                        : std::ranges::count_if(run.uses, saved));
}

/// Routines are called by number, and each node has a file of its own.
std::optional<failure> disagreement(const entry& load) {
  const auto& lists = load.job.program->returned;
  const auto odd = std::ranges::adjacent_find(lists, std::not_equal_to{});
  if (odd == lists.end())
    return std::nullopt;
  const auto first = static_cast<std::size_t>(odd - lists.begin());
  return failure{
      errc::load_failed, load.job.ranks[first + 1],
      fmt::format("its node's file has other routines than rank {}'s", load.job.ranks[first])};
}

} // namespace

void ledger::hold_program(entry& e) {
  auto& run = *e.job.program;
  e.at = stage::held;
  run.pass = program::pass_kind::between;
  // Others wait for a trial, so it must not wait behind them.
  e.in_line = record(e.job.ranks.front())
                  .programs.add({.entry = e.index, .turn = run.on_trial ? 0 : e.turn()});
  ranks_to_serve_.push_back(e.job.ranks.front());
}

void ledger::serve_programs(rank_id id) {
  auto& queue = record(id).programs;
  while (!queue.empty()) {
    auto& e = entries_[queue.front().entry];
    auto& run = *e.job.program;
    const auto has_room = [&](rank_id each) {
      const auto& on = rank(each);
      return on.up() && (run.on_trial ? on.attempts : on.trials) == 0;
    };
    const auto most = e.priority == priority::high ? 2 * most_attempts : most_attempts;
    if (rank(id).attempts >= most || !std::ranges::all_of(e.job.ranks, has_room))
      return;
    queue.remove(e.in_line);
    for (const auto each : e.job.ranks)
      ++record(each).attempts;
    run.attempting = true;
    run.phase = 0;
    run.returned.clear();
    begin_attempt(e);
    next_pass(e);
  }
}

/// Sends the shares of a pass that have a worker. `worker_ready` brings the rest.
void ledger::send_pass(entry& e) {
  for (std::uint32_t member = 0; member < e.shares.size(); ++member) {
    const auto& piece = e.shares[member];
    if (piece.state != share::phase::unsent || !rank(piece.rank).up())
      continue;
    if (piece.attempt != 0) {
      ++e.attempts;
      note_replay(e, piece.rank);
    }
    open_in(record(piece.rank).lanes.at(static_cast<std::size_t>(lane_of(e))));
    e.job.program->pass == running ? send_phase(e, member) : send_backup(e, member);
  }
}

/// Does what follows from any news of a program that is in a pass, or that has failed.
void ledger::drive(entry& e) { // NOLINT(misc-no-recursion): as `fail`
  auto& run = *e.job.program;
  const bool restores = run.pass == restoring;
  const bool stops = !restores && (e.answered || run.hurt != injury::unhurt);
  if (e.at == stage::computing && !stops)
    send_pass(e);
  if (e.answered && (restores || e.outstanding == 0)) {
    end_attempt(e);
    set_trial(e, false);
  }
  if (e.answered && restores)
    complete_shares(e);
  if (e.outstanding != 0 || (!stops && e.unfinished != 0))
    return;

  run.dirty &= !restores;
  if (e.answered && run.dirty && run.saved) {
    leave_queue(e);
    begin_pass(e, restoring);
  } else if (e.answered) {
    retire(e);
  } else if (run.hurt != injury::unhurt) {
    judge(e);
  } else {
    run.saved |= run.pass == saving;
    run.phase += run.pass == running ? 1 : 0;
    next_pass(e);
  }
}

void ledger::next_pass(entry& e) { // NOLINT(misc-no-recursion): as `fail`
  auto& run = *e.job.program;
  if (run.phase == run.phases.size()) {
    end_attempt(e);
    set_trial(e, false);
    if (auto odd = run.loads ? disagreement(e) : std::nullopt)
      fail(e, std::move(*odd));
    else
      succeed(e);
  } else if (run.phase == 0 && run.backs_up && (!run.saved || run.dirty)) {
    begin_pass(e, run.saved ? restoring : saving);
  } else {
    begin_pass(e, running);
  }
}

void ledger::begin_pass(entry& e, program::pass_kind pass) {
  auto& run = *e.job.program;
  const bool communicates = pass == running && run.phases[run.phase].communicates;
  const bool only_communicates = communicates && engine_ != engine_kind::nccl;
  run.pass = pass;
  e.unfinished = 0;
  for (std::uint32_t member = 0; member < e.shares.size(); ++member) {
    auto& piece = e.shares[member];
    piece.steps = wiped(e, piece) ? 0 : steps_in_pass(e.job, member);
    piece.state = piece.steps == 0 ? share::phase::done : share::phase::unsent;
    piece.attempt = 0;
    piece.user_code = run.user_code && pass == running && !only_communicates;
    e.unfinished += piece.steps == 0 ? 0 : 1;
  }
  if (communicates) {
    plan_.forget();
    enqueue(e);
  } else {
    e.at = stage::computing;
    to_resume_.push_back(e.ref());
  }
}

void ledger::end_attempt(entry& e) {
  if (!std::exchange(e.job.program->attempting, false))
    return;
  for (const auto each : e.job.ranks)
    --record(each).attempts;
  serve_programs_later();
}

void ledger::set_trial(entry& e, bool on_trial) {
  if (std::exchange(e.job.program->on_trial, on_trial) == on_trial)
    return;
  for (const auto each : e.job.ranks)
    on_trial ? ++record(each).trials : --record(each).trials;
  serve_programs_later();
}

/// A program waits in its first rank's queue for what happens on any of its ranks.
void ledger::serve_programs_later() {
  for (rank_id id = 0; id < settings_.ranks; ++id) {
    if (!rank(id).programs.empty())
      ranks_to_serve_.push_back(id);
  }
}

lane_id ledger::lane_of(const entry& e) const {
  if (backend_ == backend_kind::host)
    return lane_id::normal;
  if (e.job.program->loads)
    return lane_id::loading;
  return e.priority == priority::high ? lane_id::high : lane_id::normal;
}

} // namespace regroup::runtime
