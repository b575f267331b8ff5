#include "runtime/ledger/flow/shrinker.hpp"

#include "runtime/ledger/records/staging.hpp"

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
  if (!workers_.can_do_without(e.job, e.may_shrink, missing)) {
    responses_.fail(e, workers_.down_failure(gone));
    return true;
  }

  const bool had_its_turn = e.at() != stage::waiting;
  withdraw(e, renumbered);
  attempts_.forget_launch(e);
  // Other suspects may hold the scratch that the entry needs now, so they must not wait for it.
  suspects_.remove(e);
  e.move_to(stage::waiting);
  mark_losses(e, renumbered);
  drop_members(e, renumbered);
  if (e.job.has_team()) {
    teams_.remove_entry(std::exchange(e.job.team, teams_.survivors_of(e.job.team, e.job.ranks)));
    teams_.add_entry(e.job.team);
  }
  if (!e.is_program()) {
    e.has_staged_outputs = e.all_or_nothing && stage_outputs(e.job, hardware_.engine());
    for (std::size_t member = 0; member < e.shares.size(); ++member)
      memory_placer::set_need(e.shares[member], scratch_bytes(e.job, member));
  } else if (e.attempts.count() != 0) {
    attempts_.note_launched(e); // If it fails before its next attempt, it has to be restored.
  }
  if (auto problem = e.is_program() ? std::nullopt : memory_.check_scratch_fits(e.job))
    responses_.fail(e, std::move(*problem));
  else if (had_its_turn)
    execution_.find_memory(e);
  return true;
}

/// A program that has had all its scratch keeps that of the survivors, which may hold their
/// backups.
void shrinker::withdraw(entry& e, renumbering members) {
  if (!e.is_program() || e.at() == stage::placing) {
    retirement_.withdraw(e);
    return;
  }
  programs_.set_aside(e);
  for (std::size_t member = 0; member < e.shares.size(); ++member) {
    if (members[member] == none)
      memory_.return_scratch(e.shares[member]);
  }
}

/// Nothing finishes or undoes what an earlier attempt has written on a member that is left out.
void shrinker::mark_losses(const entry& e, renumbering members) {
  if (e.is_program()) {
    const auto& run = *e.job.program;
    for (const auto& used : run.uses) {
      if (members[used.member] == none && (run.exposes(used) || (run.saves(used) && run.dirty)))
        allocations_.mark_lost(used.bytes);
    }
    return;
  }
  for (std::size_t i = 0; e.attempts.count() != 0 && i < e.job.io.size(); ++i) {
    const auto& used = e.job.io[i];
    if (members[i % members.size()] == none && !used.output.empty() && !used.staged)
      allocations_.mark_lost(used.output);
  }
}

void shrinker::drop_members(entry& e, renumbering members) {
  dependencies_.renumber_members(e, members);
  for (std::size_t member = 0; member < e.shares.size(); ++member) {
    if (members[member] == none)
      barriers_.finish_share(e.shares[member]);
  }
  renumber(e.job, members);
  keep_survivors(e.shares, members);
}

} // namespace regroup::runtime
