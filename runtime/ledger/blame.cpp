// What becomes of a program whose attempt has gone wrong.
//
// A fault does not say which of the kernels and tasks in a worker caused it. So those that may be
// replayed go on trial: each runs while no other does, and one that faults then is blamed. One that
// may not be replayed is blamed only if it was alone in the first place.

#include "runtime/link/instruction.hpp"
#include "runtime/ledger/ledger.hpp"

#include <fmt/core.h>

#include <cstring>

namespace regroup::runtime {
namespace {

/// The step of the one kernel or task that the member has in this phase. Else negative.
std::int32_t only_routine(const program& run, std::uint32_t member) {
  std::int32_t number = -1;
  int routines = 0;
  for (const auto& each : run.steps_of_phase()) {
    instruction head;
    if (each.member == member)
      std::memcpy(&head, &run.code[each.at], sizeof head);
    if (!is_built_in(head.code) && ++routines == 1)
      number = head.number;
  }
  return routines == 1 ? number : -1;
}

} // namespace

/// Returns whether that is the worst so far. A copy to or from the backup is only sent again.
bool ledger::hurt(entry& e, injury how, failure harm) {
  auto& run = *e.job.program;
  if (run.pass != program::pass_kind::running || how <= run.hurt)
    return false;
  run.hurt = how;
  run.harm = std::move(harm);
  return true;
}

void ledger::note_death(entry& e, const share& piece, const epitaph& end) {
  auto& run = *e.job.program;
  const bool overran = run.overran && end.reason == fault_reason::stuck;
  const bool fault = piece.user_code && (end.whom == blame::request || overran);
  const auto cause = overran ? "it made no progress for run_limit, and " + end.cause : end.cause;
  if (!hurt(e, fault ? injury::fault : injury::death,
            {errc::interrupted, piece.runner, "its worker ended because " + cause}))
    return;
  run.company = piece.company;
  run.faulty_step = end.attempt == piece.attempt ? end.step : -1;
  if (run.faulty_step < 0 && piece.company == 1)
    run.faulty_step = only_routine(run, static_cast<std::uint32_t>(&piece - e.shares.data()));
}

void ledger::on_returned(rank_id id, const ticket& which, std::string_view bytes) {
  auto* e = holder_of(id, which);
  if (e == nullptr || !e->job.program)
    return;
  auto& returned = e->job.program->returned;
  returned.resize(e->shares.size());
  if (returned[which.member].size() + bytes.size() <= most_returned_bytes)
    returned[which.member] += bytes;
  else
    hurt(*e, injury::error,
         {e->job.program->loads ? errc::load_failed : errc::task_failed, id,
          fmt::format("it returned over {} bytes", most_returned_bytes)});
}

void ledger::on_step_failed(rank_id id, const step_failed& news, std::string_view cause) {
  constexpr std::array codes{errc::invalid_argument, errc::unsupported, errc::load_failed,
                             errc::out_of_memory};
  auto* e = holder_of(id, news.ticket);
  // Its worker lacks a peer's memory, and reports as usual once the earlier segments have run.
  if (e != nullptr && e->at == stage::running && direct()) {
    failure why{errc::out_of_memory, id, std::string{cause}};
    if (e->job.program)
      hurt(*e, injury::error, std::move(why));
    else
      fail(*e, std::move(why));
    return;
  }
  if (e == nullptr || !e->job.program || e->job.program->pass != program::pass_kind::running)
    return;
  auto& run = *e->job.program;
  const auto* known = std::ranges::find(codes, static_cast<errc>(news.code));
  hurt(*e, injury::error,
       {known == codes.end() ? errc::task_failed : *known, id, std::string{cause}});
  if (news.began == 0 && run.steps.size() == 1 && e->attempts == 1 && !e->answered)
    run.wrote = run.dirty = false;
  // On a communicator, the other ranks would wait for what this one has not launched.
  if (e->at == stage::running)
    break_team(e->job.team, id, "a step of another request failed");
  else
    on_finished(id, {news.ticket});
}

/// No worker can write for the attempt any more.
void ledger::judge(entry& e) { // NOLINT(misc-no-recursion): as `fail`
  auto& run = *e.job.program;
  const auto how = std::exchange(run.hurt, injury::unhurt);
  const bool fault = how == injury::fault;
  auto harm = std::move(run.harm);
  const auto where =
      fault && run.faulty_step >= 0 ? fmt::format("steps[{}]: ", run.faulty_step) : "";
  run.overran = false;
  if (how == injury::error) {
    fail(e, std::move(harm));
  } else if (fault && run.company == 1 && (!run.replayable || run.on_trial)) {
    fail(e, {errc::faulted, harm.rank, where + "it ran alone, and " + harm.cause});
  } else if (!run.replayable) {
    if (fault)
      harm.cause +=
          fmt::format(". It held {} kernels or tasks, so the culprit is unknown", run.company);
    harm.cause.insert(0, where);
    fail(e, std::move(harm));
  } else if (e.casualties > settings_.max_replays) {
    fail(e, poisoned(e, harm.rank));
  } else {
    end_attempt(e);
    set_trial(e, run.on_trial || fault || e.casualties >= suspect_after);
    hold_program(e);
  }
}

} // namespace regroup::runtime
