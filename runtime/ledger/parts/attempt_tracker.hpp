#pragma once

#include "runtime/ledger/parts/entry_table.hpp"
#include "runtime/ledger/parts/team_table.hpp"
#include "runtime/ledger/parts/worker_table.hpp"
#include "runtime/ledger/sinks.hpp"

namespace regroup::runtime {

/// Owns the record of what workers have been given: the attempts at each entry, the shares that
/// each worker holds, and the lists of launched entries, which are all that a worker's fault can
/// concern.
class attempt_tracker {
public:
  attempt_tracker(const config& settings, const ledger_clock& time, const team_table& teams,
                  entry_table& entries, worker_table& workers, command_sink& commands,
                  reply_sink& replies)
      : settings_{settings}, clock_{time}, teams_{teams}, entries_{entries}, workers_{workers},
        commands_{commands}, replies_{replies} {}

  /// Begins an attempt at a collective or a program. All but the first are replays.
  void begin_attempt(entry& e) {
    note_launched(e);
    e.device_time = e.slowest_in_pass = {};
    if (e.attempts.count_++ == 0)
      e.attempts.started_ = clock_.now();
    else
      note_replay(e, e.job.ranks.size() == 1 && e.is_program() ? e.job.ranks.front() : no_rank);
  }

  /// The entry counts as not started again.
  static void forget_attempts(entry& e) { e.attempts.count_ = 0; }

  /// Notes the launch of work on one rank. Its attempt begins when there is a worker to send it to.
  void launch_locally(entry& e) {
    e.attempts.started_ = clock_.now();
    note_launched(e);
  }

  /// Counts a share that goes out by itself. If it has been sent before, this is a replay.
  void count_sending(entry& e, const share& which, rank_id runner) {
    if (which.attempt != 0)
      note_replay(e, runner);
    e.attempts.count_ += which.attempt != 0 || e.attempts.count_ == 0 ? 1 : 0;
  }

  /// Gives a share to a worker, and returns the ticket that the worker must report with.
  ticket hand_over(entry& e, std::uint32_t member, rank_id runner) {
    auto& own = e.shares[member];
    own.state = share::phase::sent;
    own.gate = gate_state::absent;
    own.attempt = ++last_attempt_;
    own.runner.rank = runner;
    own.runner.generation = workers_[runner].generation;
    in_flight_ += e.attempts.outstanding_++ == 0 ? 1U : 0U;
    if (workers_.add_share(runner, own.user_code))
      commands_.entrust(own.runner, true);
    return {e.index, member, own.attempt};
  }

  /// Returns the entry that an untrusted ticket names, if the worker has that share in flight.
  entry* holder_of(worker_id worker, const ticket& which) {
    if (which.entry >= entries_.slots())
      return nullptr;
    auto& e = entries_[which.entry];
    // After an abort a stream reports success for work that it never did, so `fencing` takes none.
    if (e.at() == stage::unused || e.at() == stage::fencing || which.member >= e.shares.size())
      return nullptr;
    const auto& own = e.shares[which.member];
    return own.attempt == which.attempt && own.held_by(worker) ? &e : nullptr;
  }

  /// The share's worker, which is live, has finished it.
  void note_done(entry& e, share& which) {
    take_back(e, which, share::phase::done);
    unload(which);
  }

  /// Takes a share that was cut off from its worker, so that it can be sent again.
  void withdraw(entry& e, share& which);
  /// A worker that was cut off can no longer write for the entry.
  void note_fenced(entry& e) const { e.attempts.fenced_ = clock_.now(); }

  /// The worker that holds this share has died or got stuck, with `user_shares` that had users'
  /// code. Returns whether that makes one more fatal attempt at the entry.
  static bool note_worker_death(entry& e, share& which, std::uint32_t user_shares);
  bool out_of_replays(const entry& e) const { return e.attempts.fatal_ > settings_.max_replays; }
  failure poisoned(const entry& e, rank_id culprit) const;

  void note_launched(entry& e) {
    if (e.attempts.launched_at_ != none)
      return;
    const auto index = list_of(e.job.team);
    if (index >= launched_.size())
      launched_.resize(std::size_t{index} + 1);
    e.attempts.launched_at_ = static_cast<std::uint32_t>(launched_[index].size());
    launched_[index].push_back(e.index);
  }

  void forget_launch(entry& e) {
    if (e.attempts.launched_at_ == none)
      return;
    auto& list = launched_[list_of(e.job.team)];
    entries_[list.back()].attempts.launched_at_ = e.attempts.launched_at_;
    list[std::exchange(e.attempts.launched_at_, none)] = list.back();
    list.pop_back();
  }

  /// Returns the indices of a team's launched entries, in no order.
  std::span<const std::uint32_t> launched_indices(team_id team) const;
  /// Returns a team's launched entries, the oldest first. The caller may retire them as it goes.
  std::vector<entry*> launched(team_id team);
  /// Returns the launched entries that have no team, and then those of each team.
  std::vector<entry*> all_launched();

  std::uint64_t last_attempt() const { return last_attempt_; }
  /// Returns the number of entries of which workers hold a share.
  std::size_t in_flight() const { return in_flight_; }
  std::uint64_t replays() const { return replays_; }

  void check_invariants(entry_list open) const;

private:
  static std::uint32_t list_of(team_id team) { return team == none ? 0 : team + 1; }

  void take_back(entry& e, share& which, share::phase next) {
    which.state = next;
    in_flight_ -= --e.attempts.outstanding_ == 0 ? 1U : 0U;
  }

  void unload(const share& which) {
    if (workers_.remove_share(which.runner, which.user_code))
      commands_.entrust(which.runner, false);
  }

  void note_replay(const entry& e, rank_id rank);

  const config& settings_;
  const ledger_clock& clock_;
  const team_table& teams_;
  entry_table& entries_;
  worker_table& workers_;
  command_sink& commands_;
  reply_sink& replies_;

  /// There is a list for the entries with no team, and one for each team.
  std::vector<std::vector<std::uint32_t>> launched_;
  std::uint64_t last_attempt_ = 0;
  std::size_t in_flight_ = 0;
  std::uint64_t replays_ = 0;
};

} // namespace regroup::runtime
