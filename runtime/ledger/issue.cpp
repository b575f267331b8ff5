// What workers are sent for an entry: steps for an engine, instructions, segments, and transfers.

#include "runtime/link/shape.hpp"
#include "runtime/ledger/ledger.hpp"

#include <algorithm>

namespace regroup::runtime {

/// Begins a new attempt at a share.
ticket ledger::issue(entry& e, std::uint32_t member, rank_id runner) {
  auto& piece = e.shares[member];
  piece.state = share::phase::sent;
  piece.attempt = ++last_attempt_;
  piece.runner = runner;
  piece.generation = record(runner).generation;
  in_flight_ += e.outstanding++ == 0 ? 1U : 0U;
  record(runner).load.add(now_);
  if (piece.user_code && record(runner).user_shares++ == 0)
    commands_.entrust(runner, true);
  return {e.index, member, piece.attempt};
}

/// The worker that was sent this share holds it no longer.
void ledger::take_back(entry& e, share& piece) {
  in_flight_ -= --e.outstanding == 0 ? 1U : 0U;
  auto& runner = record(piece.runner);
  if (!runner.up() || runner.generation != piece.generation)
    return;
  runner.load.remove(now_);
  if (piece.user_code && --runner.user_shares == 0)
    commands_.entrust(piece.runner, false);
}

void ledger::send_collective(entry& e) {
  const auto working = [](const share& piece) { return piece.steps != 0; };
  if (auto* run = e.job.program.get())
    run->wrote = run->dirty = true;
  if (!direct()) {
    for (std::uint32_t member = 0; member < e.shares.size(); ++member) {
      if (working(e.shares[member]))
        e.job.program ? send_phase(e, member) : send_steps(e, member);
    }
  } else if (std::ranges::any_of(e.shares, working)) {
    divide(e);
    for (std::uint32_t member = 0; member < e.slices; ++member)
      send_segments(e, member, e.shares[member].rank);
  }
}

/// Sets what is the same for all steps of a ticket.
step& ledger::begin_steps(entry& e, std::uint32_t member) {
  const auto rank = e.shares[member].rank;
  const bool for_engine = e.at == stage::running;
  auto& next = std::get<step>(outgoing_step_);
  next.ticket = issue(e, member, rank);
  next.comm = for_engine ? comm_id{e.job.team, e.epoch} : comm_id{};
  next.tag = e.tag;
  next.timed = e.timed;
  next.in_order = next.restores = false;
  record(rank).awaits_launch |= for_engine;
  return next;
}

void ledger::send_steps(entry& e, std::uint32_t member) {
  auto& next = begin_steps(e, member);
  auto scratch = e.shares[member].scratch;
  for (std::size_t i = 0, left = e.shares[member].steps; left != 0; ++i) {
    const auto& used = e.job.part_of(i, member);
    if (used.idle())
      continue;
    next.last = --left == 0;
    send_operation(e, i, member, scratch);
    scratch.offset += scratch_bytes(used);
  }
}

void ledger::send_operation(entry& e, std::size_t operation, std::uint32_t member, place scratch) {
  const auto& used = e.job.part_of(operation, member);
  auto& next = std::get<step>(outgoing_step_);
  next.what = e.job.operations[operation];
  next.input = allocations_.place_of(used.input);
  next.output = used.staged ? scratch : allocations_.place_of(used.output);
  next.factor = allocations_.place_of(used.factor);
  next.factor_bits = used.factor_bits;
  commands_.send(e.shares[member].rank, outgoing_step_, counts_for(e.job, operation, member));
}

void ledger::send_instruction(rank_id to, byte_view code) {
  auto& next = std::get<step>(outgoing_step_);
  next.what = {.kind = step_kind::instruction};
  next.input = next.output = next.factor = {};
  commands_.send(to, outgoing_step_, code);
}

void ledger::send_phase(entry& e, std::uint32_t member) {
  auto& run = *e.job.program;
  auto& next = begin_steps(e, member);
  run.wrote = run.dirty = true;
  next.lane = lane_of(e);
  next.in_order = true;
  auto left = e.shares[member].steps;
  for (const auto& each : run.steps_of_phase()) {
    if (!e.job.involves(each, member))
      continue;
    next.last = --left == 0;
    if (each.member == none)
      send_operation(e, each.at, member, {});
    else
      send_instruction(e.shares[member].rank, std::span{run.code}.subspan(each.at, each.bytes));
  }
}

/// Copies what a program updates to scratch, or back.
void ledger::send_backup(entry& e, std::uint32_t member) {
  const auto& run = *e.job.program;
  auto& next = begin_steps(e, member);
  next.lane = lane_of(e);
  next.restores = run.pass == program::pass_kind::restoring;
  auto scratch = e.shares[member].scratch;
  auto left = e.shares[member].steps;
  for (const auto& used : run.uses) {
    if (used.member != member || !run.saves(used))
      continue;
    const auto bytes = used.bytes.range.size();
    std::array sides{operand{allocations_.place_of(used.bytes), bytes}, operand{scratch, bytes}};
    if (next.restores)
      std::ranges::reverse(sides);
    outgoing_code_.clear();
    encode(outgoing_code_, {.code = opcode::copy}, sides);
    next.last = --left == 0;
    send_instruction(e.shares[member].rank, outgoing_code_);
    scratch.offset += scratch_bytes(used.bytes);
  }
}

/// What a member of an all_to_all_v sends to each, and then what it receives from each.
byte_view ledger::counts_for(const job& work, std::size_t operation, std::size_t member) {
  if (shape_of(work.operations[operation].kind).input.size != extent::counted)
    return {};
  const auto members = work.ranks.size();
  outgoing_counts_.resize(2 * members);
  for (std::size_t other = 0; other < members; ++other) {
    outgoing_counts_[other] = work.count_between(operation, member, other);
    outgoing_counts_[members + other] = work.count_between(operation, other, member);
  }
  return std::as_bytes(std::span{outgoing_counts_});
}

/// Decides how many members take a slice of the entry's next phase on the direct engine.
/// Processes take turns on a GPU, so there the first does it all.
void ledger::divide(entry& e) {
  // Less than this is done sooner than another worker could be woken.
  constexpr std::uint64_t least_traffic = 512 * kib;
  e.slices = 1;
  if (backend_ != backend_kind::host)
    return;
  plan_.plan_direct(e);
  e.slices = static_cast<std::uint32_t>(
      std::clamp<std::uint64_t>(plan_.traffic() / least_traffic, 1, e.shares.size()));
}

void ledger::send_segments(entry& e, std::uint32_t member, rank_id runner) {
  if (is_direct(e))
    lend_arenas(runner);
  auto& next = std::get<segment>(outgoing_segment_);
  next.ticket = issue(e, member, runner);
  next.comm = e.at == stage::running ? comm_id{e.job.team, e.epoch} : comm_id{};
  next.tag = e.tag;
  next.restores = e.job.collective() && e.committed;
  next.timed = e.timed;
  next.from = e.job.reads;
  next.to = e.job.writes;
  const auto send_plan = [&](std::uint32_t slice, std::uint32_t slices, bool ends_ticket) {
    plan_.for_each_in_slice(
        slice, slices, [&](const kernels::recipe& what, std::span<const place> places, bool last) {
          next.what = what;
          next.last = last && ends_ticket;
          commands_.send(runner, outgoing_segment_, std::as_bytes(places));
        });
  };
  if (!is_direct(e)) {
    e.job.collective() ? plan_.plan_copy_back(e, member) : plan_.plan_local(e);
    send_plan(0, 1, true);
  } else if (backend_ == backend_kind::host) {
    plan_.plan_direct(e);
    send_plan(member, e.slices, true);
  } else {
    // The worker starts on a large group while the rest is being planned.
    constexpr std::size_t stride = 64;
    for (auto [first, all] = e.operations_due(); first < all; first += stride) {
      plan_.plan_direct(e, first, std::min(first + stride, all));
      if (const bool last = first + stride >= all; last || !plan_.empty())
        send_plan(0, 1, last);
    }
  }
}

/// The worker for a share of local work, or `no_rank` if it must wait for one. On the direct engine
/// any member can finish what has committed.
rank_id ledger::runner_for(const entry& e, std::uint32_t member) const {
  const auto up = [&](rank_id id) { return rank(id).up(); };
  if (up(e.shares[member].rank))
    return e.shares[member].rank;
  const auto other = is_direct(e) ? std::ranges::find_if(e.job.ranks, up) : e.job.ranks.end();
  return other == e.job.ranks.end() ? no_rank : *other;
}

/// Does nothing while there is no worker for it: `worker_ready` sends what is left unsent.
void ledger::send_local(entry& e, std::uint32_t member) {
  auto& piece = e.shares[member];
  const auto runner = runner_for(e, member);
  if (runner == no_rank)
    return;
  if (!e.job.collective() && e.job.parts.front().idle()) {
    piece.state = share::phase::idle;
    succeed(e);
    return;
  }
  const bool again = piece.attempt != 0;
  if (again)
    note_replay(e, runner);
  e.attempts += again || e.attempts == 0 ? 1 : 0;
  open_in(record(runner).local);

  const auto& what = e.job.operations.front();
  // The entry holds on to the source of these until it is all there, so they only roll forward.
  e.committed |= what.kind == step_kind::upload || what.kind == step_kind::copy;
  if (what.kind != step_kind::upload && what.kind != step_kind::download) {
    send_segments(e, member, runner);
    return;
  }
  commands_.transfer(runner,
                     {.ticket = issue(e, member, runner),
                      .what = what,
                      .input = allocations_.place_of(e.job.parts.front().input),
                      .output = allocations_.place_of(e.job.parts.front().output),
                      .tag = e.tag},
                     e.job.payload);
}

} // namespace regroup::runtime
