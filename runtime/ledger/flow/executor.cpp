#include "runtime/ledger/flow/executor.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace regroup::runtime {

/// Returns whether the entry has failed.
bool executor::fail_if_input_lost(entry& e) {
  std::optional<failure> problem;
  e.job.for_each_input([&](const region& read) {
    if (const auto lost = allocations_.first_lost(read); !problem && !lost.empty()) {
      const auto& source = allocations_[read.allocation];
      const auto size = size_of(source.type);
      problem = {errc::data_lost, source.rank,
                 fmt::format("elements [{}, {}) of an input's allocation were lost when an earlier "
                             "request, their GPU or their node failed: overwrite them first",
                             lost.begin / size, lost.end / size)};
    }
  });
  if (!problem)
    return false;
  responses_.fail(e, std::move(*problem));
  return true;
}

void executor::find_memory(entry& e) {
  if (!quarantine_.blocks(e) && memory_.place_entry(e))
    dispatch(e);
}

/// Sends an entry that has its memory on the way of its kind.
void executor::dispatch(entry& e) {
  switch (e.job.kind) {
  case request_kind::wait:
  case request_kind::await_buffer: responses_.succeed(e); break;
  case request_kind::seal:
    memory_.seal(e.job.io.front().output.allocation);
    responses_.succeed(e);
    break;
  case request_kind::allocate: run_locally(e); break;
  case request_kind::borrow:
  case request_kind::lease: leases_.offer(e); break;
  case request_kind::upload:
  case request_kind::download:
  case request_kind::copy: transfers_.enqueue(e); break;
  case request_kind::collective: teams_.enqueue(e); break;
  case request_kind::program:
    e.job.program->phases.empty() ? responses_.succeed(e) : programs_.hold(e);
    break;
  }
}

void executor::serve_rank(rank_id id) {
  while (memory_.has_waiters(id)) {
    auto next = memory_.serve_next(id);
    if (next.which == nullptr)
      break;
    next.refusal ? responses_.fail(*next.which, std::move(*next.refusal)) : dispatch(*next.which);
  }
  while (auto* e = transfers_.take_next(id))
    run_locally(*e);
  programs_.serve(id);
}

void executor::run_locally(entry& e) {
  e.move_to(stage::local);
  e.shares.front().state = share::phase::unsent;
  e.unfinished = 1;
  attempts_.launch_locally(e);
  send_local(e, 0);
}

/// Returns the worker for a share of local work, or `no_rank` if the share must wait for one.
inline rank_id executor::runner_for(const entry& e, std::uint32_t member) const {
  const auto up = [&](rank_id id) { return workers_[id].up(); };
  if (up(e.shares[member].rank))
    return e.shares[member].rank;
  if (!hardware_.any_member_runs(e.job))
    return no_rank;
  const auto other = std::ranges::find_if(e.job.ranks, up);
  return other == e.job.ranks.end() ? no_rank : *other;
}

void executor::send_local(entry& e, std::uint32_t member) {
  const auto runner = runner_for(e, member);
  if (runner == no_rank)
    return;
  if (!e.is(request_kind::collective) && e.job.io.front().idle()) {
    e.shares[member].state = share::phase::idle;
    responses_.succeed(e);
    return;
  }
  attempts_.count_sending(e, e.shares[member], runner);
  workers_.begin_local_work(runner);
  // The entry holds on to the source of these until it is all there, so they only roll forward.
  if (e.is(request_kind::upload) || e.is(request_kind::copy))
    e.commit = commit_state::committed;
  encoder_.send_local(e, member, runner);
}

void executor::serve_team(team_id id) {
  teams_.maintain(id, attempts_.last_attempt());
  const auto batch = teams_.free_batch(id);
  if (batch == none)
    return;
  while (auto* e = teams_.take_next(id))
    launch(*e, batch);
  encoder_.end_batch(teams_[id].ranks);
}

void executor::launch(entry& e, std::uint32_t batch) {
  e.move_to(stage::running);
  e.comm_number = teams_[e.job.team].comm.id.number;
  e.epoch = teams_[e.job.team].epoch;
  if (e.is_program()) {
    // A program's steps run in order, so they go to the engine apart from other entries.
    encoder_.end_batch(e.job.ranks);
    program_runner::note_sent(e);
    encoder_.send_collective(e);
    encoder_.end_batch(e.job.ranks);
  } else {
    attempts_.begin_attempt(e);
    encoder_.send_collective(e);
  }
  e.unfinished = e.attempts.outstanding();
  if (e.unfinished == 0)
    responses_.succeed(e);
  else
    teams_.note_running(e, batch);
}

void executor::on_finished(worker_id worker, const finished& news) {
  // The time is untrusted, and this bound keeps sums of it from overflowing.
  constexpr duration longest_time = std::chrono::hours{24};
  auto* holder = attempts_.holder_of(worker, news.ticket);
  if (holder == nullptr)
    return;
  auto& e = *holder;
  gates_.settle_commit(e);
  if (e.is_program())
    e.job.program->graph_steps += news.graph_steps;
  attempts_.note_done(e, e.shares[news.ticket.member]);
  e.slowest_in_pass = std::max(e.slowest_in_pass, std::min(news.time, longest_time));
  if (--e.unfinished == 0)
    e.device_time += std::exchange(e.slowest_in_pass, {});

  if (e.at() == stage::computing) {
    programs_.note_share_finished(e, worker);
    responses_.advance_program(e);
  } else if (e.at() == stage::local) {
    workers_.end_local_work(worker);
    if (e.answered() && e.committed())
      retirement_.release_finished_shares(e);
    if (e.unfinished == 0 || (e.abandoned() && e.attempts.outstanding() == 0))
      e.answered() ? retirement_.retire(e) : responses_.succeed(e);
  } else if (e.unfinished == 0) {
    teams_.note_finished(e);
    if (e.is_program())
      responses_.advance_program(e);
    else
      e.answered() ? retirement_.retire(e) : commit(e);
  }
}

void executor::on_returned(worker_id worker, const ticket& which, std::string_view bytes) {
  if (auto* e = attempts_.holder_of(worker, which); e != nullptr && e->is_program())
    program_runner::note_returned(*e, which.member, worker.rank, bytes);
}

/// This is the commit point: every result is there, and no in-place buffer has been touched yet.
void executor::commit(entry& e) {
  e.move_to(stage::local);
  e.commit = commit_state::committed;
  encoder_.divide_staged_outputs(e);
  for (std::uint32_t member = 0; e.has_staged_outputs && member < e.shares.size(); ++member) {
    auto& own = e.shares[member];
    if (encoder_.writes_staged_outputs(e, member)) {
      own.state = share::phase::unsent;
      own.attempt = 0;
      ++e.unfinished;
      send_local(e, member);
    } else if (own.state != share::phase::idle) {
      own.state = share::phase::done;
    }
  }
  if (e.unfinished == 0)
    responses_.succeed(e);
}

} // namespace regroup::runtime
