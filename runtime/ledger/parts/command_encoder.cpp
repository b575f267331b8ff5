#include "runtime/ledger/parts/command_encoder.hpp"

#include "runtime/ledger/records/staging.hpp"

#include <algorithm>

namespace regroup::runtime {

void command_encoder::send_collective(entry& e) {
  const auto has_work = [](const share& each) { return each.commands != 0; };
  if (!hardware_.engine().runs_segments) {
    for (std::uint32_t member = 0; member < e.shares.size(); ++member) {
      if (has_work(e.shares[member]))
        e.is_program() ? send_phase(e, member) : send_operations(e, member);
    }
  } else if (std::ranges::any_of(e.shares, has_work)) {
    plan_.forget(); // The entry's phase, members or scratch may have changed.
    divide(e);
    for (std::uint32_t member = 0; member < e.slices; ++member)
      send_segments(e, member, e.shares[member].rank);
  }
}

void command_encoder::end_batch(std::span<const rank_id> ranks) {
  if (hardware_.engine().runs_segments)
    return;
  for (const auto id : ranks) {
    if (std::exchange(batches_[id].open, false))
      commands_.send(id, start_batch{}, {});
  }
}

/// Hands the share to its rank's worker, and sets what is the same in all commands of its ticket.
inline work_item& command_encoder::begin_ticket(entry& e, std::uint32_t member) {
  const auto rank = e.shares[member].rank;
  const bool for_engine = e.at() == stage::running;
  auto& next = std::get<work_item>(outgoing_operation_);
  next.ticket = attempts_.hand_over(e, member, rank);
  next.comm = for_engine ? e.comm() : comm_id{};
  next.tag = e.requesters.tag();
  next.timed = e.timed;
  next.urgent = e.priority == priority::high && !e.job.keeps_order_across_ranks();
  next.may_reside = sharing_.note_work(rank);
  next.in_order = next.restores = next.gated = false;
  batches_[rank].open |= for_engine;
  return next;
}

void command_encoder::send_operations(entry& e, std::uint32_t member) {
  auto& next = begin_ticket(e, member);
  auto scratch = e.shares[member].memory.scratch();
  for (std::size_t i = 0, left = e.shares[member].commands; left != 0; ++i) {
    const auto& used = e.job.io_of(i, member);
    if (used.idle())
      continue;
    next.last = --left == 0;
    send_operation(e, i, member, scratch);
    scratch.offset += scratch_bytes(used);
  }
}

void command_encoder::send_operation(const entry& e, std::size_t operation, std::uint32_t member,
                                     place scratch) {
  const auto position = e.job.position_in(operation, member);
  const auto& used = e.job.io_of(operation, position);
  auto& next = std::get<work_item>(outgoing_operation_);
  next.what = e.job.operations[operation];
  next.input = allocations_.place_of(used.input);
  next.output = used.staged ? scratch : allocations_.place_of(used.output);
  next.factor = allocations_.place_of(used.factor);
  next.factor_bits = used.factor_bits;
  e.job.list_counts(operation, position, outgoing_counts_);
  commands_.send(e.shares[member].rank, outgoing_operation_,
                 std::as_bytes(std::span{outgoing_counts_}));
}

void command_encoder::send_instruction(rank_id to, byte_view code) {
  auto& next = std::get<work_item>(outgoing_operation_);
  next.what = {.kind = work_kind::instruction};
  next.input = next.output = next.factor = {};
  commands_.send(to, outgoing_operation_, code);
}

void command_encoder::send_phase(entry& e, std::uint32_t member) {
  const auto& run = *e.job.program;
  auto& next = begin_ticket(e, member);
  next.queue = queue_of(e);
  next.in_order = true;
  next.gated = gates_.guard_start(e, e.shares[member]);
  auto left = e.shares[member].commands;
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

void command_encoder::send_backup(entry& e, std::uint32_t member) {
  const auto& run = *e.job.program;
  auto& next = begin_ticket(e, member);
  next.queue = queue_of(e);
  next.restores = run.pass == program::pass_kind::restoring;
  auto scratch = e.shares[member].memory.scratch();
  auto left = e.shares[member].commands;
  for (const auto& used : run.uses) {
    // A use that was added after the pass had begun comes last, and has not been written.
    if (used.member != member || !run.copies(used) || left == 0)
      continue;
    const auto bytes = used.bytes.range.size();
    std::array sides{operand{allocations_.place_of(used.bytes), bytes},
                     used.fresh ? operand{} : operand{scratch, bytes}};
    if (next.restores)
      std::ranges::reverse(sides);
    outgoing_code_.clear();
    const bool on_host = allocations_[used.bytes.allocation].kind == memory_kind::host;
    const auto copying = on_host ? opcode::transfer : opcode::copy;
    encode(outgoing_code_, {.code = used.fresh ? opcode::fill : copying}, sides);
    next.last = --left == 0;
    send_instruction(e.shares[member].rank, outgoing_code_);
    scratch.offset += scratch_bytes(used.bytes);
  }
}

queue_id command_encoder::queue_of(const entry& e) const {
  if (hardware_.on_host())
    return queue_id::normal;
  // An actor's calls run on the thread that has loaded it.
  const auto& run = *e.job.program;
  if (run.loads || (run.actor != 0 && run.pass == program::pass_kind::running))
    return queue_id::loading;
  return e.priority == priority::high ? queue_id::high : queue_id::normal;
}

/// Decides how many members take a slice of the entry's next segments. Processes take turns on a
/// GPU, so there the first member does it all.
void command_encoder::divide(entry& e) {
  // Less than this is done sooner than another worker could be woken.
  constexpr std::uint64_t least_traffic = 512 * kib;
  e.slices = 1;
  if (!hardware_.on_host())
    return;
  plan_.plan_collective(e);
  e.slices = static_cast<std::uint32_t>(
      std::clamp<std::uint64_t>(plan_.traffic() / least_traffic, 1, e.shares.size()));
}

void command_encoder::send_segments(entry& e, std::uint32_t member, rank_id runner) {
  const bool across_ranks = hardware_.any_member_runs(e.job);
  if (across_ranks)
    arenas_.map_peers(runner);
  auto& next = std::get<segment>(outgoing_segment_);
  next.ticket = attempts_.hand_over(e, member, runner);
  next.comm = e.at() == stage::running ? e.comm() : comm_id{};
  next.tag = e.requesters.tag();
  next.restores = e.is(request_kind::collective) && e.committed();
  next.timed = e.timed;
  next.from = e.job.reads;
  next.to = e.job.writes;
  next.may_reside = sharing_.note_work(runner);
  const auto send_plan = [&](std::uint32_t slice, std::uint32_t slices, bool ends_ticket) {
    plan_.for_each_in_slice(
        slice, slices, [&](const kernels::recipe& what, std::span<const place> places, bool last) {
          next.what = what;
          next.last = last && ends_ticket;
          commands_.send(runner, outgoing_segment_, std::as_bytes(places));
        });
  };
  if (e.at() == stage::running && gates_.guard_commit(e)) {
    next.gated = next.restores = true;
    plan_.plan_commit(e);
    send_plan(0, 1, true);
    next.gated = next.restores = false;
  }
  if (!across_ranks) {
    e.is(request_kind::collective) ? plan_.plan_copy_back(e, member) : plan_.plan_local(e);
    send_plan(0, 1, true);
  } else if (hardware_.on_host()) {
    plan_.plan_collective(e);
    send_plan(member, e.slices, true);
  } else {
    // The worker starts on a large group while the rest is being planned.
    constexpr std::size_t stride = 64;
    for (auto [first, all] = e.operations_due(); first < all; first += stride) {
      plan_.plan_collective(e, first, std::min(first + stride, all));
      if (const bool last = first + stride >= all; last || !plan_.empty())
        send_plan(0, 1, last);
    }
  }
}

void command_encoder::send_transfer(entry& e, rank_id runner) {
  commands_.transfer(runner,
                     {.ticket = attempts_.hand_over(e, 0, runner),
                      .what = e.job.operations.front(),
                      .input = allocations_.place_of(e.job.io.front().input),
                      .output = allocations_.place_of(e.job.io.front().output),
                      .tag = e.requesters.tag(),
                      .may_reside = sharing_.note_work(runner)},
                     e.job.payload);
}

} // namespace regroup::runtime
