// What is sent again after a fault, and what is not.
//
// Requests go to a worker together, so its death does not say which of them killed it. Those that
// have seen two deaths become suspects, and run one at a time. The innocent then finish, and only
// the culprit goes on counting, up to `max_replays`.

#include "runtime/ledger/ledger.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace regroup::runtime {
namespace {

constexpr int suspect_after = 2;

} // namespace

/// The rank's worker has died or got stuck, which any request that it held may have caused.
void ledger::count_casualty(rank_id id) {
  const auto held = [&](const share& piece) {
    return piece.state == share::phase::sent && piece.runner == id &&
           piece.generation == record(id).generation;
  };
  for (auto& e : entries_) {
    if (e.outstanding == 0 || (e.answered && !e.committed) || std::ranges::none_of(e.shares, held))
      continue;
    if (std::exchange(e.fatal_attempt, e.attempts) == e.attempts)
      continue;
    if (++e.casualties > settings_.max_replays)
      give_up(e, id);
    else if (e.casualties >= suspect_after && (!e.answered || !check_ranks(e.job.ranks)) &&
             !std::exchange(e.suspect, true))
      suspects_.push_back(e.index);
  }
}

/// An entry that has committed can neither be finished nor undone, so its outputs are lost.
void ledger::give_up(entry& e, rank_id culprit) {
  e.abandoned = std::exchange(e.committed, false);
  fail(e, {errc::poisoned, culprit,
           fmt::format(
               "a worker died or got stuck in {} attempts at this request, and max_replays is {}",
               e.casualties, settings_.max_replays)});
}

bool ledger::awaits_turn(const entry& e) const {
  return e.suspect && suspects_.front() != e.index;
}

/// Gives the next its turn.
void ledger::clear_suspect(entry& e) {
  e.suspect = false;
  std::erase(suspects_, e.index);
  to_resume_.push_back(e.ref());
  if (!suspects_.empty())
    to_resume_.push_back(entries_[suspects_.front()].ref());
}

/// The worker that was sent this share can no longer write for it.
void ledger::fence_share(entry& e, std::uint32_t member) {
  e.shares[member].state = share::phase::unsent;
  --e.outstanding;
  e.fenced = now_;
  if (e.answered && !e.committed && e.outstanding == 0)
    retire(e);
  else
    resume(e);
}

/// Sends or queues what is left of an entry that was cut off, if nothing holds it back.
void ledger::resume(entry& e) {
  if ((e.answered && !e.committed) || awaits_turn(e))
    return;
  if (e.at == stage::local) {
    for (std::uint32_t member = 0; member < e.shares.size(); ++member) {
      if (e.shares[member].state == share::phase::unsent)
        send_local(e, member);
    }
  } else if (e.at == stage::fencing && e.outstanding == 0 && !(shrinking() && shrink(e))) {
    // Ahead of all that has not started, and else in the order of arrival.
    auto& queue = window_of(e).queue;
    const auto comes_later = [&](std::uint32_t index) {
      return entries_[index].attempts == 0 || entries_[index].serial > e.serial;
    };
    e.at = stage::queued;
    queue.insert(std::ranges::find_if(queue, comes_later), e.index);
    serve_later(e);
  }
}

void ledger::note_replay(const entry& e, rank_id rank) {
  ++replays_;
  replies_.tell({.kind = event_kind::replay,
                 .time = now_,
                 .rank = rank,
                 .team = e.job.collective() ? teams_[e.job.team].name : std::string{},
                 .epoch = e.epoch,
                 .tag = e.tag});
}

} // namespace regroup::runtime
