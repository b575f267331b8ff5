#include "runtime/ledger/flow/shrinker.hpp"

#include "runtime/ledger/records/staging.hpp"
#include "runtime/link/shape.hpp"

namespace regroup::runtime {

bool shrinker::shrink(entry& e) {
  const auto missing = [&](std::size_t member) {
    return e.shares[member].absent || workers_[e.shares[member].rank].down();
  };
  std::vector<std::uint32_t> renumbered(e.shares.size(), none);
  std::uint32_t left = 0;
  rank_id gone = no_rank;
  for (std::size_t member = 0; member < e.shares.size(); ++member) {
    if (missing(member))
      gone = e.shares[member].rank;
    else
      renumbered[member] = left++;
  }
  if (gone == no_rank)
    return false;
  if (!e.may_shrink || !workers_.can_do_without(e.job, missing)) {
    responses_.fail(e, workers_.down_failure(gone));
    return true;
  }

  const bool had_its_turn = e.at() != stage::waiting;
  retirement_.withdraw(e);
  attempts_.forget_launch(e);
  // Other suspects may hold the scratch that the entry needs now, so they must not wait for it.
  suspects_.remove(e);
  e.move_to(stage::waiting);
  drop_members(e, renumbered);
  encoder_.forget_plan();
  teams_.remove_entry(std::exchange(e.job.team, teams_.survivors_of(e.job.team, e.job.ranks)));
  teams_.add_entry(e.job.team);
  e.has_staged_outputs = e.all_or_nothing && stage_outputs(e.job, hardware_.engine());
  for (std::size_t member = 0; member < e.shares.size(); ++member)
    memory_placer::set_need(e.shares[member], scratch_bytes(e.job, member));
  if (auto problem = memory_.check_scratch_fits(e.job))
    responses_.fail(e, std::move(*problem));
  else if (had_its_turn)
    execution_.find_memory(e);
  return true;
}

/// `renumbered` has each member's new number, or `none`.
void shrinker::drop_members(entry& e, std::span<const std::uint32_t> renumbered) {
  const auto keep_survivors = [&](auto& items) {
    std::size_t kept = 0;
    for (std::size_t i = 0; i < items.size(); ++i) {
      if (renumbered[i % renumbered.size()] != none)
        items[kept++] = items[i];
    }
    items.resize(kept);
  };
  for (std::size_t i = 0; e.attempts.count() != 0 && i < e.job.io.size(); ++i) {
    const auto& used = e.job.io[i];
    if (renumbered[i % renumbered.size()] == none && !used.output.empty() && !used.staged)
      allocations_.mark_lost(used.output);
  }
  dependencies_.renumber_members(e, renumbered);
  for (auto& what : e.job.operations) {
    if (shape_of(what.kind).rooted())
      what.root = static_cast<std::uint16_t>(renumbered[what.root]);
  }
  for (std::size_t member = 0; member < e.shares.size(); ++member) {
    if (renumbered[member] == none)
      barriers_.finish_share(e.shares[member]);
  }
  keep_survivors(e.job.ranks);
  keep_survivors(e.job.io);
  keep_survivors(e.shares);
}

} // namespace regroup::runtime
