#include "runtime/ledger/parts/gate_keeper.hpp"

namespace regroup::runtime {

bool gate_keeper::has_gate(const entry& e) const {
  return e.index < gate_count && commands_.has_gates();
}

bool gate_keeper::guard_start(const entry& e, share& which) const {
  const auto& run = *e.job.program;
  const bool guards = e.requesters.tag() != 0 && e.at() == stage::computing && run.phase == 0 &&
                      e.attempts.count() == 1 && !run.loads && !e.job.keeps_order_across_ranks() &&
                      has_gate(e);
  which.gate = guards ? gate_state::open : gate_state::absent;
  return guards;
}

bool gate_keeper::guard_commit(entry& e) const {
  // Past this size, the second trip is lost in the time that the work takes.
  constexpr std::uint64_t most_bytes = 256 * kib;
  constexpr std::size_t most_operations = 64;
  const bool guards = e.has_staged_outputs && hardware_.engine().runs_segments && e.slices == 1 &&
                      e.bytes <= most_bytes && e.job.operations.size() <= most_operations &&
                      !e.timed && has_gate(e);
  e.shares.front().gate = guards ? gate_state::open : gate_state::absent;
  return guards;
}

bool gate_keeper::close(entry& e, std::uint32_t member) {
  auto& own = e.shares[member];
  if (own.gate == gate_state::open)
    own.gate = commands_.close_gate(own.runner, {e.index, member, own.attempt})
                   ? gate_state::closed
                   : gate_state::absent;
  return own.gate == gate_state::closed;
}

bool gate_keeper::withhold(entry& e) {
  auto& run = *e.job.program;
  if (!run.wrote)
    return true;
  const auto unbegun = [&](const share& each) {
    return each.commands == 0 || (each.state == share::phase::sent &&
                                  each.gate != gate_state::absent && workers_.is_live(each.runner));
  };
  if (e.at() != stage::computing || !std::ranges::all_of(e.shares, unbegun))
    return false;
  for (std::uint32_t member = 0; member < e.shares.size(); ++member) {
    if (e.shares[member].commands != 0 && !close(e, member))
      return false;
  }
  run.wrote = run.dirty = false;
  return true;
}

/// The worker keeps the share under the same ticket, as local work.
void gate_keeper::close_commit(entry& e) {
  auto& own = e.shares.front();
  const bool in_time = close(e, 0);
  own.gate = gate_state::absent;
  if (in_time)
    return;
  teams_.note_finished(e);
  e.move_to(stage::local);
  e.commit = commit_state::committed;
  for (auto& other : std::span{e.shares}.subspan(1))
    other.state = other.state == share::phase::idle ? other.state : share::phase::done;
  if (workers_.is_live(own.runner))
    workers_.begin_local_work(own.runner);
}

void gate_keeper::check_invariants(entry_list open) {
  for (const auto* e : open) {
    ensure(e->is_program() || e->shares.empty() || e->shares.front().gate == gate_state::absent ||
               (e->at() == stage::running && !e->answered()),
           "a worker may commit only what is running, and has not been answered");
  }
}

} // namespace regroup::runtime
