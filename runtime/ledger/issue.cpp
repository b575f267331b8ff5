// What workers are sent for an entry: steps for an engine, segments, and transfers.

#include "runtime/base/shape.hpp"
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
  ++e.outstanding;
  return {e.index, member, piece.attempt};
}

void ledger::send_collective(entry& e) {
  const auto working = [](const share& piece) { return piece.state != share::phase::idle; };
  if (!direct()) {
    for (std::uint32_t member = 0; member < e.shares.size(); ++member) {
      if (working(e.shares[member]))
        send_steps(e, member);
    }
  } else if (std::ranges::any_of(e.shares, working)) {
    divide(e);
    for (std::uint32_t member = 0; member < e.slices; ++member)
      send_segments(e, member, e.shares[member].rank);
  }
}

void ledger::send_steps(entry& e, std::uint32_t member) {
  const auto& piece = e.shares[member];
  auto& next = std::get<step>(outgoing_step_);
  next.ticket = issue(e, member, piece.rank);
  next.comm = {e.job.team, e.epoch};
  next.tag = e.tag;
  record(piece.rank).awaits_launch = true;
  auto scratch = piece.scratch;
  for (std::size_t i = 0, left = piece.steps; left != 0; ++i) {
    const auto& used = e.job.part_of(i, member);
    if (used.idle())
      continue;
    next.what = e.job.operations[i];
    next.last = --left == 0;
    next.input = allocations_.place_of(used.input);
    next.output = used.staged ? scratch : allocations_.place_of(used.output);
    next.factor = allocations_.place_of(used.factor);
    next.factor_bits = used.factor_bits;
    scratch.offset += scratch_bytes(used);
    commands_.send(piece.rank, outgoing_step_, counts_for(e.job, i, member));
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
    for (std::size_t first = 0, all = e.job.operations.size(); first < all; first += stride) {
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
