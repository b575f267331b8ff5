// What is sent again after a fault, and what is not.
//
// Requests go to a worker together, so its death does not say which of them killed it. Those that
// have seen two deaths become suspects, and run one at a time. The innocent then finish, and only
// the culprit goes on counting, up to `max_replays`.

#include "runtime/ledger/ledger.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace regroup::runtime {

/// The rank's worker has died or got stuck, which any request that it held may have caused. Users'
/// code is far likelier to have than the rest, which is then not charged.
void ledger::count_casualty(rank_id id) {
  const auto held = [&](const share& piece) {
    return piece.state == share::phase::sent && piece.runner == id &&
           piece.generation == record(id).generation;
  };
  for (auto* launched : all_launched()) {
    auto& e = *launched;
    const auto piece = std::ranges::find_if(e.shares, held);
    if (e.outstanding == 0 || (e.answered && !e.committed) || piece == e.shares.end())
      continue;
    piece->company = record(id).user_shares;
    if (!piece->user_code && piece->company != 0)
      continue;
    if (std::exchange(e.fatal_attempt, e.attempts) == e.attempts)
      continue;
    ++e.casualties;
    if (e.job.program) // it is judged once it is fenced
      continue;
    if (e.casualties > settings_.max_replays)
      give_up(e, id);
    else if (e.casualties >= suspect_after && (!e.answered || !check_ranks(e.job.ranks)) &&
             !std::exchange(e.suspect, true))
      e.among_suspects = suspects_.add({e.index});
  }
}

/// An entry that has committed can neither be finished nor undone, so its outputs are lost.
void ledger::give_up(entry& e, rank_id culprit) {
  e.abandoned = std::exchange(e.committed, false);
  fail(e, poisoned(e, culprit));
}

failure ledger::poisoned(const entry& e, rank_id culprit) const {
  return {errc::poisoned, culprit,
          fmt::format(
              "a worker died or got stuck in {} attempts at this request, and max_replays is {}",
              e.casualties, settings_.max_replays)};
}

bool ledger::awaits_turn(const entry& e) const {
  return e.suspect && suspects_.front().entry != e.index;
}

/// Gives the next its turn.
void ledger::clear_suspect(entry& e) {
  e.suspect = false;
  suspects_.remove(e.among_suspects);
  to_resume_.push_back(e.ref());
  if (!suspects_.empty())
    to_resume_.push_back(entries_[suspects_.front().entry].ref());
}

/// The worker that was sent this share can no longer write for it.
void ledger::fence_share(entry& e, std::uint32_t member) {
  take_back(e, e.shares[member]);
  e.shares[member].state = share::phase::unsent;
  e.fenced = now_;
  if (e.answered && !e.committed && e.outstanding == 0 && !e.job.program)
    retire(e);
  else
    resume(e);
}

/// Sends or queues what is left of an entry that was cut off, if nothing holds it back.
void ledger::resume(entry& e) {
  if (e.job.program && (e.at == stage::computing || e.at == stage::fencing))
    drive(e);
  else if (!e.job.program && (!e.answered || e.committed) && !awaits_turn(e))
    send_again(e);
}

void ledger::send_again(entry& e) {
  if (e.at == stage::local) {
    for (std::uint32_t member = 0; member < e.shares.size(); ++member) {
      if (e.shares[member].state == share::phase::unsent)
        send_local(e, member);
    }
  } else if (e.at == stage::fencing && e.outstanding == 0 && !(e.may_shrink && shrink(e))) {
    enqueue(e);
  }
}

void ledger::begin_attempt(entry& e) {
  note_launched(e);
  e.device_time = e.slowest = {};
  if (e.attempts++ == 0)
    e.started = now_;
  else
    note_replay(e, e.job.ranks.size() == 1 && e.job.program ? e.job.ranks.front() : no_rank);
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
