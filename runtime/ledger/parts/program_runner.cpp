#include "runtime/ledger/parts/program_runner.hpp"

#include "runtime/ledger/parts/suspect_queue.hpp"
#include "runtime/link/instruction.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace regroup::runtime {
namespace {

using pass_kind = program::pass_kind;

std::uint32_t steps_in_pass(const job& work, std::uint32_t member) {
  const auto& run = *work.program;
  const auto in_phase = [&](const program::step& step) { return work.involves(step, member); };
  const auto saved = [&](const use& used) { return used.member == member && run.copies(used); };
  return static_cast<std::uint32_t>(run.pass == pass_kind::running
                                        ? std::ranges::count_if(run.steps_of_phase(), in_phase)
                                        : std::ranges::count_if(run.uses, saved));
}

/// Routines are called by number, and each node has a file of its own, so all must list the same.
std::optional<failure> check_same_routines(const job& load) {
  const auto& lists = load.program->returned;
  const auto odd = std::ranges::adjacent_find(lists, std::not_equal_to{});
  if (odd == lists.end())
    return std::nullopt;
  const auto first = static_cast<std::size_t>(odd - lists.begin());
  return failure{
      errc::load_failed, load.ranks[first + 1],
      fmt::format("its node's file has other routines than rank {}'s", load.ranks[first])};
}

} // namespace

void program_runner::hold(entry& e) {
  auto& run = *e.job.program;
  e.move_to(stage::held);
  run.pass = pass_kind::between;
  // Others wait for a program that must run alone, so it must not wait behind them.
  e.position = ranks_[e.job.ranks.front()].queue.add(
      {.entry = e.index, .turn = run.runs_alone ? 0 : e.turn()});
  todo_.serve_rank_later(e.job.ranks.front());
  if (run.shrinks)
    todo_.resume_later(e.ref());
}

void program_runner::set_aside(entry& e) {
  leave_queue(e);
  if (!e.job.program->replayable) // No worker has been sent any of it.
    attempt_tracker::forget_attempts(e);
  end_attempt(e, false);
  e.job.program->pass = pass_kind::between;
  e.job.program->shrinks = false;
}

void program_runner::leave_queue(const entry& e) {
  if (e.at() == stage::queued) {
    teams_.leave_queue(e);
  } else if (e.at() == stage::held) {
    ranks_[e.job.ranks.front()].queue.remove(e.position);
    todo_.serve_rank_later(e.job.ranks.front());
  }
}

void program_runner::serve_all_later() {
  for (rank_id id = 0; id < ranks_.size(); ++id) {
    if (!ranks_[id].queue.empty())
      todo_.serve_rank_later(id);
  }
}

bool program_runner::has_room(const entry& e) const {
  // A fault cuts off all that a worker holds, so it gets only enough to keep it busy.
  constexpr std::uint32_t most_attempting = 64;
  const auto most = e.priority == priority::high ? 2 * most_attempting : most_attempting;
  return ranks_[e.job.ranks.front()].attempting < most &&
         std::ranges::all_of(
             e.job.ranks,
             [&](rank_id id) {
               return workers_[id].up() &&
                      (e.job.program->runs_alone ? ranks_[id].attempting : ranks_[id].alone) == 0;
             });
}

/// Returns whether there was room for the first program in the rank's queue.
bool program_runner::begin_next(rank_id id) {
  auto& e = entries_[ranks_[id].queue.front().entry];
  if (!has_room(e))
    return false;
  ranks_[id].queue.remove(e.position);
  for (const auto each : e.job.ranks)
    ++ranks_[each].attempting;
  auto& run = *e.job.program;
  run.attempting = true;
  run.phase = 0;
  run.returned.clear();
  run.graph_steps = 0;
  attempts_.begin_attempt(e);
  begin_next_pass(e);
  return true;
}

void program_runner::begin_next_pass(entry& e) {
  const auto& run = *e.job.program;
  if (run.phase == 0 && run.backs_up && (!run.saved || run.dirty))
    begin_pass(e, run.saved ? pass_kind::restoring : pass_kind::saving);
  else
    begin_pass(e, pass_kind::running);
}

void program_runner::begin_pass(entry& e, pass_kind pass) {
  auto& run = *e.job.program;
  const bool communicates = pass == pass_kind::running && run.phases[run.phase].communicates;
  const bool only_communicates = communicates && !hardware_.engine().shares_stream;
  run.pass = pass;
  e.unfinished = 0;
  for (std::uint32_t member = 0; member < e.shares.size(); ++member) {
    auto& own = e.shares[member];
    own.commands = workers_.memory_lost(e, own) ? 0 : steps_in_pass(e.job, member);
    own.state = own.commands == 0 ? share::phase::done : share::phase::unsent;
    own.attempt = 0;
    own.user_code = run.user_code && pass == pass_kind::running && !only_communicates;
    e.unfinished += own.commands == 0 ? 0 : 1;
  }
  if (communicates) {
    move_to_team_of_phase(e);
    teams_.enqueue(e);
  } else {
    e.move_to(stage::computing);
    todo_.resume_later(e.ref());
  }
}

/// Segments need no communicator of their own, and so stay with the program's team.
void program_runner::move_to_team_of_phase(entry& e) {
  if (!e.job.has_step_teams() || hardware_.engine().runs_segments)
    return;
  const auto& run = *e.job.program;
  const auto index = run.phases[run.phase].team;
  attempts_.forget_launch(e);
  e.job.team = run.teams[index == none ? 0 : index].id;
  attempts_.note_launched(e);
}

/// Sends the shares of a pass that have a worker. The others are sent when their worker is ready.
/// The members of an actor wait for each other, so they must all be of one process group.
void program_runner::send_pass(entry& e) {
  const auto up = [&](rank_id id) { return workers_[id].up(); };
  if (e.job.actor() != 0 && e.job.program->pass == pass_kind::running &&
      !std::ranges::all_of(e.job.ranks, up))
    return;
  for (std::uint32_t member = 0; member < e.shares.size(); ++member) {
    const auto& own = e.shares[member];
    if (own.state != share::phase::unsent || !workers_[own.rank].up())
      continue;
    attempts_.count_sending(e, own, own.rank);
    workers_.begin_pass(own.rank, encoder_.queue_of(e));
    if (e.job.program->pass == pass_kind::running) {
      note_sent(e);
      encoder_.send_phase(e, member);
    } else {
      encoder_.send_backup(e, member);
    }
  }
}

void program_runner::take_back_unbegun(entry& e, share& which) {
  workers_.end_pass(which.runner, encoder_.queue_of(e));
  attempts_.withdraw(e, which);
  which.attempt = 0; // To send it again is no replay.
}

program_runner::status program_runner::advance(entry& e) {
  auto& run = *e.job.program;
  if (run.interrupted != interruption::uninterrupted)
    return e.attempts.outstanding() == 0 ? replay_or_blame(e) : status{};
  if (run.shrinks) {
    if (e.attempts.outstanding() == 0) {
      end_attempt(e, false);
      hold(e);
    }
    return {};
  }
  if (e.at() == stage::computing)
    send_pass(e);
  if (e.attempts.outstanding() != 0 || e.unfinished != 0)
    return {};

  run.dirty &= run.pass != pass_kind::restoring;
  run.saved |= run.pass == pass_kind::saving;
  run.phase += run.pass == pass_kind::running ? 1 : 0;
  if (run.phase != run.phases.size()) {
    begin_next_pass(e);
    return {};
  }
  end_attempt(e, false);
  return {true, run.loads ? check_same_routines(e.job) : std::nullopt};
}

bool program_runner::wind_down(entry& e) {
  auto& run = *e.job.program;
  if (run.pass == pass_kind::restoring) {
    send_pass(e);
    end_attempt(e, false);
    return e.attempts.outstanding() == 0 && e.unfinished == 0;
  }
  if (e.attempts.outstanding() != 0)
    return false;
  end_attempt(e, false);
  if (!run.dirty || !run.saved)
    return true;
  leave_queue(e);
  begin_pass(e, pass_kind::restoring);
  return false;
}

void program_runner::end_attempt(entry& e, bool next_runs_alone) {
  auto& run = *e.job.program;
  if (std::exchange(run.attempting, false)) {
    for (const auto id : e.job.ranks)
      --ranks_[id].attempting;
    serve_all_later();
  }
  if (std::exchange(run.runs_alone, next_runs_alone) != next_runs_alone) {
    for (const auto id : e.job.ranks)
      next_runs_alone ? ++ranks_[id].alone : --ranks_[id].alone;
    serve_all_later();
  }
}

/// Decides what becomes of an interrupted attempt, for which no worker can write any more.
program_runner::status program_runner::replay_or_blame(entry& e) {
  auto& run = *e.job.program;
  const auto how = std::exchange(run.interrupted, interruption::uninterrupted);
  const bool fault = how == interruption::fault;
  auto why = std::move(run.cause);
  const auto where =
      fault && run.faulty_step >= 0 ? fmt::format("steps[{}]: ", run.faulty_step) : "";
  run.overran = false;
  if (how == interruption::error)
    return {true, std::move(why)};
  if (fault && run.user_shares_held == 1 && (!run.replayable || run.runs_alone || run.ended_inside))
    return {true, failure{errc::faulted, why.rank, where + "it ran alone, and " + why.cause}};
  if (!run.replayable) {
    if (fault)
      why.cause += fmt::format(". It held {} kernels or tasks, so the culprit is unknown",
                               run.user_shares_held);
    why.cause.insert(0, where);
    return {true, std::move(why)};
  }
  if (attempts_.out_of_replays(e))
    return {true, attempts_.poisoned(e, why.rank)};
  end_attempt(e, run.runs_alone || fault || e.attempts.fatal() >= suspect_after);
  hold(e);
  return {};
}

bool program_runner::interrupt(entry& e, interruption how, failure cause) {
  auto& run = *e.job.program;
  if (run.pass != pass_kind::running || how <= run.interrupted)
    return false;
  run.interrupted = how;
  run.cause = std::move(cause);
  return true;
}

void program_runner::note_returned(entry& e, std::uint32_t member, rank_id id,
                                   std::string_view bytes) {
  auto& run = *e.job.program;
  run.returned.resize(e.shares.size());
  const auto most = run.actor != 0 ? longest_actor_message : most_returned_bytes;
  if (run.returned[member].size() + bytes.size() <= most)
    run.returned[member] += bytes;
  else
    interrupt(e, interruption::error,
              {run.loads ? errc::load_failed : errc::task_failed, id,
               fmt::format("it returned over {} bytes", most)});
}

void program_runner::note_step_failed(entry& e, rank_id id, const instruction_failed& news,
                                      std::string_view cause) {
  constexpr std::array codes{errc::invalid_argument, errc::unsupported, errc::load_failed,
                             errc::out_of_memory, errc::already_exists};
  auto& run = *e.job.program;
  const auto* known = std::ranges::find(codes, static_cast<errc>(news.code));
  interrupt(e, interruption::error,
            {known == codes.end() ? errc::task_failed : *known, id, std::string{cause}});
  if (news.began == 0 && run.steps.size() == 1 && e.attempts.count() == 1 && !e.answered())
    run.wrote = run.dirty = false;
}

void program_runner::note_exit(entry& e, std::uint32_t member, const exit_cause& end) {
  auto& run = *e.job.program;
  const auto& own = e.shares[member];
  const bool overran = run.overran && end.reason == fault_reason::stuck;
  const bool fault = own.user_code && (end.whom == blame::request || overran);
  const auto cause = overran ? "it made no progress for run_limit, and " + end.cause : end.cause;
  if (!interrupt(e, fault ? interruption::fault : interruption::death,
                 {errc::interrupted, own.runner.rank, "its worker ended because " + cause}))
    return;
  run.user_shares_held = own.user_shares_held;
  run.ended_inside = run.actor != 0 && end.attempt == own.attempt;
  run.faulty_step = end.attempt == own.attempt ? end.step : -1;
  if (run.faulty_step < 0 && own.user_shares_held == 1)
    run.faulty_step = run.only_routine(run.steps_of_phase(), member);
}

void program_runner::check_invariants(entry_list open) const {
  std::size_t held = 0;
  std::size_t attempting = 0;
  std::size_t alone = 0;
  for (const auto* e : open) {
    if (!e->is_program())
      continue;
    const auto& run = *e->job.program;
    held += e->at() == stage::held ? 1U : 0U;
    attempting += run.attempting ? e->shares.size() : 0;
    alone += run.runs_alone ? e->shares.size() : 0;
    ensure(run.pass != pass_kind::running || !run.backs_up || run.saved,
           "a program with a backup runs only once that is whole");
    ensure(run.pass != pass_kind::restoring || (run.saved && e->at() == stage::computing),
           "a program is restored only from a whole backup");
    ensure(e->answered() || run.pass == pass_kind::running ||
               run.interrupted == interruption::uninterrupted,
           "only a pass that runs steps is interrupted");
  }
  for (const auto& rank : ranks_) {
    held -= rank.queue.size();
    attempting -= rank.attempting;
    alone -= rank.alone;
    ensure(rank.queue.empty() || !has_room(entries_[rank.queue.front().entry]),
           "a program is held only while its ranks have no room");
  }
  ensure(held == 0 && attempting == 0 && alone == 0,
         "the ranks count the programs that are held, in an attempt, or to run alone");
}

} // namespace regroup::runtime
