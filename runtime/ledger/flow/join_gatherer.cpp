#include "runtime/ledger/flow/join_gatherer.hpp"

#include "runtime/base/names.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace regroup::runtime {

bool join_gatherer::join(const terms& how, std::string_view team_name, std::string_view name,
                         rank_id rank, const std::variant<collective_call, failure>& call) {
  team_id team = none;
  auto problem = validation_.check_join(how, team_name, name, rank, team);
  if (!problem && rounds_.out_of_step(team))
    problem = join_rounds::out_of_step_failure();
  if (problem) {
    replies_.fail(how.caller, std::move(*problem));
    return false;
  }

  // From here on the arrival counts, so that a refusal fails its round and shifts no later one.
  const auto& ranks = teams_[team].ranks;
  const auto member = static_cast<std::uint32_t>(std::ranges::find(ranks, rank) - ranks.begin());
  const join_rounds::key key{team, name};
  auto& round = rounds_.arrive(key, member, ranks.size());
  const bool excuses = how.may_shrink && workers_.shrinking();
  for (std::size_t other = 0; excuses && other < ranks.size(); ++other) {
    if (workers_[ranks[other]].down())
      rounds_.excuse(key, other);
  }
  if (round.failed) {
    auto why = *round.failed;
    why.cause = "its round had failed before this rank arrived: " + why.cause;
    replies_.fail(how.caller, std::move(why));
  } else if (auto refusal = check_arrival(how, team, member, call, round)) {
    refuse_arrival(how, key, rank, round, std::move(*refusal));
  } else {
    add_arrival(how, key, member, round);
  }
  rounds_.tidy(key);
  if (rounds_.overflows(team))
    fail_all(team, join_rounds::out_of_step_failure());
  return true;
}

/// Leaves the member's side in the draft, and checks that it agrees with the earlier arrivals.
std::optional<failure>
join_gatherer::check_arrival(const terms& how, team_id team, std::uint32_t member,
                             const std::variant<collective_call, failure>& call,
                             const join_rounds::round& round) {
  if (const auto* refused = std::get_if<failure>(&call))
    return *refused;
  const auto* e = round.entry == none ? nullptr : &entries_[round.entry];
  if (auto wrong = validation_.draft_arrival(how, team, member, std::get<collective_call>(call), e))
    return wrong;
  const auto& draft = validation_.draft();
  if (e == nullptr || (draft.operations.front() == e->job.operations.front() &&
                       how.all_or_nothing == e->all_or_nothing))
    return std::nullopt;

  const auto said = [](const job& work, bool all_or_nothing) {
    return describe(work.operations.front(), work.ranks) +
           (all_or_nothing ? "" : " without all_or_nothing");
  };
  std::vector<rank_id> earlier;
  for (std::size_t other = 0; other < round.arrived.size(); ++other) {
    if (round.arrived[other] && other != member)
      earlier.push_back(draft.ranks[other]);
  }
  return failure{errc::mismatch, draft.ranks[member],
                 fmt::format("{} said {}, but rank {} said {}", list_ranks(earlier),
                             said(e->job, e->all_or_nothing), draft.ranks[member],
                             said(draft, how.all_or_nothing))};
}

/// Fails the arrival, and with it the round.
void join_gatherer::refuse_arrival(const terms& how, const join_rounds::key& key, rank_id rank,
                                   join_rounds::round& round, failure refusal) {
  const auto for_others = refusal.code == errc::mismatch || refusal.code == errc::rank_down
                              ? refusal
                              : failure{errc::dependency_failed, rank,
                                        fmt::format("rank {}'s arrival was refused with {}: {}",
                                                    rank, name_of(refusal.code), refusal.cause)};
  if (round.entry != none)
    responses_.fail(entries_[round.entry], for_others);
  else
    rounds_.fail(key, round, for_others);
  replies_.fail(how.caller, std::move(refusal));
}

void join_gatherer::add_arrival(const terms& how, const join_rounds::key& key, std::uint32_t member,
                                join_rounds::round& round) {
  auto& draft = validation_.draft();
  const bool first = round.entry == none;
  if (first)
    round.entry = admissions_.open(draft, how).index;
  auto& e = entries_[round.entry];
  if (first) {
    e.round = round.serial;
    e.join_name = key.second;
    dependency_tracker::block(e);
    for (auto& each : e.shares)
      each.absent = true;
  } else {
    auto& arrived = e.job.io[member] = draft.io[member];
    arrived.counts_at = static_cast<std::uint32_t>(e.job.counts.size());
    e.job.counts.insert(e.job.counts.end(), draft.counts.begin(), draft.counts.end());
    requesters_.add(e, how);
    e.may_shrink &= how.may_shrink;
  }
  e.shares[member].absent = false;
  if (clock_.due(how.deadline)) {
    responses_.expire(e);
    return;
  }

  const auto blockers = e.dependencies.blockers();
  admissions_.add_share(e, member);
  dependencies_.claim_share(e, member);
  dependencies_.follow_chain(e, how.chain);
  if (!first && e.dependencies.blockers() != blockers && dependencies_.waits_for_itself(e)) {
    const auto rank = e.job.ranks[member];
    responses_.fail(
        e, {errc::would_deadlock, rank,
            fmt::format("rank {}'s arrival at {} must wait for a request that waits for this join: "
                        "ranks gave conflicting requests in different orders",
                        rank, quote(e.join_name))});
  } else if (round.absent == 0) {
    complete_round(e);
  }
}

void join_gatherer::complete_round(entry& e) {
  e.round = 0;
  if (settings_.on_rank_loss == loss_policy::shrink)
    shrinking_.shrink(e);
  if (e.answered())
    return;
  if (auto wrong = check_received(e.job, 0)) {
    wrong->code = errc::mismatch;
    responses_.fail(e, std::move(*wrong));
  } else if (dependency_tracker::unblock_now(e)) {
    execution_.start(e);
  }
}

void join_gatherer::excuse_rank(rank_id id) {
  for (team_id team = 0; team < teams_.size(); ++team) {
    const auto& ranks = teams_[team].ranks;
    const auto member = static_cast<std::size_t>(std::ranges::find(ranks, id) - ranks.begin());
    if (member == ranks.size())
      continue;
    for (const auto index : rounds_.excuse(team, member))
      complete_round(entries_[index]);
  }
}

void join_gatherer::team_destroyed(team_id team, std::string_view name) {
  fail_all(team, {errc::destroyed, no_rank, fmt::format("team {} was destroyed", quote(name))});
  rounds_.reset_step(team);
}

void join_gatherer::fail_all(team_id team, const failure& why) {
  for (const auto index : rounds_.forget(team))
    responses_.fail(entries_[index], why);
}

} // namespace regroup::runtime
