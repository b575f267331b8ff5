// Joins by name: one entry that gathers its members' parts as they arrive.

#include "runtime/base/names.hpp"
#include "runtime/link/shape.hpp"
#include "runtime/ledger/ledger.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace regroup::runtime {
namespace {

/// Failed rounds of one team that can be remembered.
constexpr std::size_t most_failed_rounds = std::size_t{1} << 16U;

failure out_of_step() {
  return {
      errc::mismatch, no_rank,
      fmt::format("over {} joins of this team failed without all ranks arriving, so its rounds can "
                  "no longer be told apart: join on a new team",
                  most_failed_rounds)};
}

} // namespace

void ledger::join(const terms& how, std::string_view team_name, std::string_view name, rank_id rank,
                  const std::variant<collective_call, failure>& call) {
  team_id team = none;
  auto problem = closed_ ? closed_ : check_name("name", name);
  if (!problem)
    problem = find_team(team_name, team);
  if (!problem && std::ranges::count(teams_[team].ranks, rank) == 0)
    problem =
        failure{errc::invalid_argument, rank, fmt::format("rank {} does not take part", rank)};
  // A rank that is down is excused from every such round, so its arrival belongs to none.
  const bool excuses = shrinking() && how.may_shrink;
  if (!problem && excuses)
    problem = check_ranks({&rank, 1});
  if (!problem && teams_[team].out_of_step)
    problem = out_of_step();
  if (problem) {
    replies_.fail(how.caller, std::move(*problem));
    return;
  }

  // From here on the arrival counts, so that a refusal fails its round and shifts no later one.
  const auto& ranks = teams_[team].ranks;
  const auto member = static_cast<std::uint32_t>(std::ranges::find(ranks, rank) - ranks.begin());
  const rounds::key key{team, name};
  auto& round = rounds_.arrive(key, member, ranks.size());
  for (std::size_t other = 0; excuses && other < ranks.size(); ++other) {
    if (record(ranks[other]).down())
      rounds_.excuse(key, other);
  }
  if (round.failed) {
    auto why = *round.failed;
    why.cause = "its round had failed before this rank arrived: " + why.cause;
    replies_.fail(how.caller, std::move(why));
  } else if (auto refusal = check_arrival(how, team, member, call, round)) {
    auto theirs = refusal->code == errc::mismatch || refusal->code == errc::rank_down
                      ? *refusal
                      : failure{errc::dependency_failed, rank,
                                fmt::format("rank {}'s arrival was refused with {}: {}", rank,
                                            name_of(refusal->code), refusal->cause)};
    if (round.entry != none)
      fail(entries_[round.entry], theirs);
    else
      rounds_.fail(key, round, theirs);
    replies_.fail(how.caller, std::move(*refusal));
  } else {
    add_arrival(how, key, member, round);
  }
  rounds_.tidy(key);
  // Forgetting a round could combine data of different rounds, which is worse than refusing.
  if (rounds_.failed(team) > most_failed_rounds) {
    teams_[team].out_of_step = true;
    abandon_joins(team, out_of_step());
  }
  settle();
}

/// Leaves the member's part in `draft_`.
std::optional<failure> ledger::check_arrival(const terms& how, team_id team, std::uint32_t member,
                                             const std::variant<collective_call, failure>& call,
                                             const rounds::round& round) {
  if (const auto* refused = std::get_if<failure>(&call))
    return *refused;
  // A later arrival opens no entry, and turning it away would keep one open.
  if (auto full = round.entry == none ? check_open() : check_order_size())
    return full;
  begin_draft(team);
  if (auto wrong = add_collective(draft_, std::get<collective_call>(call), allocations_, member))
    return wrong;
  // The direct engine stages one result once, with the first to arrive that needs it.
  const bool has_scratch =
      round.entry != none && direct() && shape_of(draft_.operations.front().kind).one_result() &&
      std::ranges::any_of(entries_[round.entry].job.parts, &part::takes_scratch);
  if (auto problem = finish_draft(how, has_scratch))
    return problem;
  if (round.entry == none)
    return std::nullopt;

  const auto& gathered = entries_[round.entry].job;
  const bool guarded = entries_[round.entry].all_or_nothing;
  if (draft_.operations.front() == gathered.operations.front() && how.all_or_nothing == guarded)
    return std::nullopt;
  const auto said = [](const job& work, bool all_or_nothing) {
    return describe(work.operations.front(), work.ranks) +
           (all_or_nothing ? "" : " without all_or_nothing");
  };
  std::vector<rank_id> earlier;
  for (std::size_t other = 0; other < round.arrived.size(); ++other) {
    if (round.arrived[other] && other != member)
      earlier.push_back(gathered.ranks[other]);
  }
  return failure{errc::mismatch, gathered.ranks[member],
                 fmt::format("{} said {}, but rank {} said {}", list_ranks(earlier),
                             said(gathered, guarded), gathered.ranks[member],
                             said(draft_, how.all_or_nothing))};
}

void ledger::add_arrival(const terms& how, const rounds::key& key, std::uint32_t member,
                         rounds::round& round) {
  const bool first = round.entry == none;
  if (first)
    round.entry = open_entry(how).index;
  auto& e = entries_[round.entry];
  if (first) {
    e.round = round.serial;
    e.join_name = key.second;
    ++e.blockers;
    for (auto& piece : e.shares)
      piece.absent = true;
  } else {
    auto& arrived = e.job.parts[member] = draft_.parts[member];
    arrived.counts_at = static_cast<std::uint32_t>(e.job.counts.size());
    e.job.counts.insert(e.job.counts.end(), draft_.counts.begin(), draft_.counts.end());
    add_caller(e, how);
    e.may_shrink &= how.may_shrink;
  }
  e.shares[member].absent = false;
  if (due(how.deadline)) {
    expire(e);
    return;
  }

  const auto blockers = e.blockers;
  size_up_share(e, member);
  claim_share(e, member);
  join_chain(e, how.chain);
  if (!first && e.blockers != blockers && waits_for_itself(e)) {
    const auto rank = e.job.ranks[member];
    fail(e,
         {errc::would_deadlock, rank,
          fmt::format("rank {}'s arrival at {} must wait for a request that waits for this join: "
                      "ranks gave conflicting requests in different orders",
                      rank, quote(e.join_name))});
  } else if (round.absent == 0) {
    complete_round(e);
  }
}

void ledger::complete_round(entry& e) {
  e.round = 0;
  if (settings_.on_rank_loss == loss_policy::shrink)
    shrink(e);
  if (e.answered)
    return;
  if (auto wrong = check_received(e.job, 0)) {
    wrong->code = errc::mismatch;
    fail(e, std::move(*wrong));
  } else if (--e.blockers == 0) {
    start(e);
  }
}

/// Once it is back, the rank's first arrival under a name belongs to the first round that is opened
/// after that.
void ledger::excuse_from_rounds(rank_id id) {
  for (team_id team = 0; team < teams_.size(); ++team) {
    const auto& ranks = teams_[team].ranks;
    const auto member = static_cast<std::size_t>(std::ranges::find(ranks, id) - ranks.begin());
    if (member == ranks.size())
      continue;
    for (const auto index : rounds_.excuse(team, member))
      complete_round(entries_[index]);
  }
  settle();
}

/// The ranks that a join which is still gathering waits for.
std::vector<rank_id> ledger::absentees(const entry& e) {
  std::vector<rank_id> absent;
  const auto* round = e.round == 0 ? nullptr : rounds_.find({e.job.team, e.join_name}, e.round);
  for (std::size_t member = 0; round != nullptr && member < round->arrived.size(); ++member) {
    if (!round->arrived[member])
      absent.push_back(e.job.ranks[member]);
  }
  return absent;
}

void ledger::abandon_joins(team_id team, const failure& why) {
  for (const auto index : rounds_.forget(team))
    fail(entries_[index], why);
}

void ledger::fail_round(const entry& e, const failure& why) {
  const rounds::key key{e.job.team, e.join_name};
  if (auto* round = rounds_.find(key, e.round))
    rounds_.fail(key, *round, why);
}

} // namespace regroup::runtime
