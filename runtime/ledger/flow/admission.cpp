#include "runtime/ledger/flow/admission.hpp"

#include "runtime/ledger/records/staging.hpp"

#include <algorithm>

namespace regroup::runtime {

entry& admission::open(job& draft, const terms& how) {
  dependencies_.claim_deferred();
  auto& e = entries_.open(draft, how, clock_.now());
  e.weight = (e.job.has_team() ? collective_window : transfer_window) / most_in_window;
  dependency_tracker::open(e);
  requesters_.open(e, how);
  e.job.for_each_team([&](team_id id) { teams_.add_entry(id); });
  if (e.job.actor() != 0)
    calls_.add(e);
  return e;
}

void admission::enter(entry& e, const terms& how) {
  if (clock_.due(how.deadline)) {
    responses_.expire(e);
    return;
  }
  // A claim on a rank that is down could wait behind another until the rank is revived.
  const bool shrinks = workers_.ranks_down() != 0 && (e.job.has_team() || e.is_program());
  for (std::uint32_t member = 0; member < e.shares.size(); ++member) {
    if (!shrinks || !workers_[e.shares[member].rank].down())
      add_share(e, member);
  }
  dependencies_.claim(e);
  dependencies_.follow_chain(e, how.chain);
  if (shrinks)
    shrinking_.shrink(e);
  if (!e.answered() && !e.dependencies.blocked())
    execution_.start(e);
}

void admission::admit(job& draft, const terms& how) {
  enter(open(draft, how), how);
}

void admission::add_share(entry& e, std::uint32_t member) {
  auto& own = e.shares[member];
  std::uint64_t bytes = 0;
  std::uint64_t scratch = 0;
  if (e.is_program()) {
    own.state = share::phase::unsent;
    scratch = e.job.program->backs_up ? scratch_bytes(e.job, member) : 0;
    for (const auto& used : e.job.program->uses)
      bytes += used.member == member ? used.bytes.range.size() : 0;
  } else {
    for (std::size_t i = 0; i < e.job.operations.size(); ++i) {
      const auto& used = e.job.io_of(i, member);
      if (used.idle())
        continue;
      own.state = share::phase::unsent;
      ++own.commands;
      scratch += scratch_bytes(used);
      e.has_staged_outputs |= used.staged;
      bytes += std::max(used.input.range.size(), used.output.range.size());
    }
    e.weight = std::max(e.weight, bytes);
  }
  e.bytes += bytes;
  memory_placer::set_need(own, e.is(request_kind::allocate)
                                   ? memory_placer::block_bytes(allocations_[e.job.new_slot()])
                                   : scratch);
  barriers_.add_share(own);
}

} // namespace regroup::runtime
