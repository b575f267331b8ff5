// Going on without ranks that are down. What is left of a team is a team of its own, a remnant,
// with a communicator of its own.

#include "runtime/link/shape.hpp"
#include "runtime/ledger/ledger.hpp"
#include "runtime/ledger/staging.hpp"

#include <algorithm>

namespace regroup::runtime {

/// A request with no buffer on a rank that is down is one for the survivors.
team_id ledger::team_for(team_id id, std::span<const collective_call> calls) {
  const auto is_down = [&](rank_id named) {
    return named >= 0 && named < settings_.ranks && rank(named).down();
  };
  for (const auto& call : calls) {
    for (const auto* list : {&call.inputs, &call.outputs}) {
      for (std::size_t i = 0; i < list->size(); ++i) {
        if (is_down((*list)[i].rank))
          return id;
      }
    }
  }
  auto left = teams_[id].ranks;
  return std::erase_if(left, is_down) == 0 || left.empty() ? id : remnant(teams_[id].name, left);
}

team_id ledger::remnant(std::string name, const std::vector<rank_id>& ranks) {
  const auto known = std::ranges::find_if(teams_, [&](const team_record& team) {
    return team.remnant && team.name == name && team.ranks == ranks;
  });
  const auto id =
      known != teams_.end() ? static_cast<team_id>(known - teams_.begin()) : add_team(name, ranks);
  teams_[id].remnant = true;
  teams_[id].destroyed = ranks_down_ == 0 || (!name.empty() && !team_names_.contains(name));
  return id;
}

/// Each stays until the requests that it has accepted are over.
void ledger::dissolve_remnants(std::optional<std::string_view> name) {
  for (team_id id = 0; id < teams_.size(); ++id) {
    if (teams_[id].remnant && name.value_or(teams_[id].name) == teams_[id].name) {
      teams_[id].destroyed = true;
      teams_to_serve_.push_back(id);
    }
  }
}

/// Only where no buffer's size depends on the number of ranks, and the root is there.
bool ledger::can_do_without(const job& work,
                            const std::function<bool(std::size_t)>& missing) const {
  bool any_left = false;
  for (std::size_t member = 0; member < work.ranks.size(); ++member)
    any_left |= !missing(member);
  return settings_.on_rank_loss == loss_policy::shrink && work.collective() && any_left &&
         std::ranges::all_of(work.operations, [&](const operation& what) {
           const auto& form = shape_of(what.kind);
           return form.input.size == extent::block && form.output.size == extent::block &&
                  form.output.held_by != holder::peer && !(form.rooted() && missing(what.root));
         });
}

bool ledger::can_shrink(const job& work) const {
  return can_do_without(work, [&](std::size_t member) { return rank(work.ranks[member]).down(); });
}

/// Leaves out the ranks that are down or have been excused from a join, or fails the entry if it
/// cannot do without them. No worker may hold it. Returns whether there were any.
bool ledger::shrink(entry& e) {
  const auto missing = [&](std::size_t member) {
    return e.shares[member].absent || rank(e.shares[member].rank).down();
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
  if (!e.may_shrink || !can_do_without(e.job, missing)) {
    fail(e, {errc::rank_down, gone, rank(gone).down_cause});
    return true;
  }

  const bool had_its_turn = e.at != stage::waiting;
  withdraw(e);
  forget_launched(e);
  // Other suspects may hold the scratch that it needs now, so they must not wait for it.
  if (e.suspect)
    clear_suspect(e);
  e.at = stage::waiting;
  drop_members(e, renumbered);
  plan_.forget();
  leave_team(std::exchange(e.job.team, remnant(teams_[e.job.team].name, e.job.ranks)));
  ++teams_[e.job.team].entries;
  e.stages = e.all_or_nothing && stage_outputs(e.job, direct());
  for (std::size_t member = 0; member < e.shares.size(); ++member)
    e.shares[member].needs = scratch_bytes(e.job, member);
  if (auto problem = check_room(e.job))
    fail(e, std::move(*problem));
  else if (had_its_turn)
    find_memory(e);
  return true;
}

/// `renumbered` has each member's new number, or `none`.
void ledger::drop_members(entry& e, std::span<const std::uint32_t> renumbered) {
  const auto keep_survivors = [&](auto& items) {
    std::size_t kept = 0;
    for (std::size_t i = 0; i < items.size(); ++i) {
      if (renumbered[i % renumbered.size()] != none)
        items[kept++] = items[i];
    }
    items.resize(kept);
  };
  for (std::size_t i = 0; e.attempts != 0 && i < e.job.parts.size(); ++i) {
    const auto& used = e.job.parts[i];
    if (renumbered[i % renumbered.size()] == none && !used.output.empty() && !used.staged)
      allocations_.mark_lost(used.output);
  }
  for (auto& claim : e.claims) {
    claim.member = renumbered[claim.member];
    if (claim.member == none) {
      e.blockers -= order_.blocked(claim.id) ? 1U : 0U;
      order_.release(claim.id);
    }
  }
  std::erase_if(e.claims, [](const held_claim& claim) { return claim.member == none; });
  for (auto& what : e.job.operations) {
    if (shape_of(what.kind).rooted())
      what.root = static_cast<std::uint16_t>(renumbered[what.root]);
  }
  for (std::size_t member = 0; member < e.shares.size(); ++member) {
    if (renumbered[member] == none)
      leave_backlog(e.shares[member]);
  }
  keep_survivors(e.job.ranks);
  keep_survivors(e.job.parts);
  keep_survivors(e.shares);
}

} // namespace regroup::runtime
