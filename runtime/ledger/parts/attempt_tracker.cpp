#include "runtime/ledger/parts/attempt_tracker.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace regroup::runtime {

void attempt_tracker::withdraw(entry& e, share& which) {
  take_back(e, which, share::phase::unsent);
  if (workers_.is_live(which.runner))
    unload(which);
}

/// Users' code is far likelier to have killed a worker than the rest, which is then not charged.
bool attempt_tracker::note_worker_death(entry& e, share& which, std::uint32_t user_shares) {
  auto& own = e.attempts;
  which.user_shares_held = user_shares;
  if ((!which.user_code && user_shares != 0) ||
      std::exchange(own.last_fatal_, own.count_) == own.count_)
    return false;
  ++own.fatal_;
  return true;
}

failure attempt_tracker::poisoned(const entry& e, rank_id culprit) const {
  return {errc::poisoned, culprit,
          fmt::format(
              "a worker died or got stuck in {} attempts at this request, and max_replays is {}",
              e.attempts.fatal_, settings_.max_replays)};
}

void attempt_tracker::note_replay(const entry& e, rank_id rank) {
  ++replays_;
  replies_.tell({.kind = event_kind::replay,
                 .time = clock_.now(),
                 .rank = rank,
                 .team = e.job.has_team() ? teams_[e.job.team].name : std::string{},
                 .epoch = e.epoch,
                 .tag = e.requesters.tag()});
}

std::span<const std::uint32_t> attempt_tracker::launched_indices(team_id team) const {
  if (list_of(team) >= launched_.size())
    return {};
  return launched_[list_of(team)];
}

std::vector<entry*> attempt_tracker::launched(team_id team) {
  const auto indices = launched_indices(team);
  std::vector<entry*> all(indices.size());
  std::ranges::transform(indices, all.begin(),
                         [&](std::uint32_t index) { return &entries_[index]; });
  std::ranges::sort(all, {}, &entry::serial);
  return all;
}

std::vector<entry*> attempt_tracker::all_launched() {
  auto all = launched(none);
  for (team_id team = 0; team < teams_.size(); ++team)
    std::ranges::copy(launched(team), std::back_inserter(all));
  return all;
}

void attempt_tracker::check_invariants(entry_list open) const {
  struct tally {
    std::uint32_t shares = 0;
    std::uint32_t user_shares = 0;
  };
  std::map<worker_id, tally> held;
  std::size_t in_flight = 0;
  std::size_t listed = 0;
  for (const auto* e : open) {
    const auto& own = e->attempts;
    std::uint32_t sent = 0;
    for (const auto& each : e->shares) {
      if (each.state != share::phase::sent)
        continue;
      ++sent;
      if (workers_.is_live(each.runner)) {
        ++held[each.runner].shares;
        held[each.runner].user_shares += each.user_code ? 1 : 0;
      }
    }
    ensure(sent == own.outstanding_, "an entry counts the shares that workers hold");
    ensure(sent == 0 || e->at() == stage::running || e->at() == stage::fencing ||
               e->at() == stage::computing || e->at() == stage::local,
           "workers hold shares only of entries that are in flight");
    in_flight += sent != 0 ? 1 : 0;
    if (sent == 0 && own.launched_at_ == none && e->at() != stage::computing)
      continue;
    const auto list = launched_indices(e->job.team);
    ensure(own.launched_at_ < list.size() && list[own.launched_at_] == e->index,
           "a launched entry is in its list");
    ++listed;
  }
  for (const auto& list : launched_)
    listed -= list.size();
  ensure(listed == 0 && in_flight == in_flight_, "the launched entries are open, and counted");
  for (rank_id id = 0; id < workers_.size(); ++id) {
    for (const auto worker : workers_.live(id))
      ensure(held[worker].shares == workers_.work_of(worker).shares &&
                 held[worker].user_shares == workers_.work_of(worker).user_shares,
             "a worker's load is the shares that it holds");
  }
}

} // namespace regroup::runtime
