#pragma once

#include "runtime/ledger/parts/team_table.hpp"

#include <map>

namespace regroup::runtime {

/// Owns the standby workers, one of each rank, and the communicators that they connect among
/// themselves for the teams. No request's work runs on those, so they need no fence.
///
/// When one of the workers takes over from a lost one and the set is ready, the others are asked to
/// take over too. A team gets its communicator when all its members have.
class standby_set {
public:
  standby_set(const config& settings, const hardware_facts& hardware, const worker_table& workers,
              ledger_clock& time, agenda& todo, team_table& teams, command_sink& commands)
      : settings_{settings}, hardware_{hardware}, workers_{workers}, clock_{time}, todo_{todo},
        teams_{teams}, commands_{commands}, members_{settings.ranks} {}

  /// Returns whether each team whose ranks are not down has a connected standby communicator.
  bool ready() const;
  /// Returns whether the world keeps a standby set, and that is not ready.
  bool lacking() const { return hardware_.keeps_standby() && !ready(); }
  std::uint64_t takeovers() const { return takeovers_; }

  void add(worker_id standby);
  /// The worker, which may have taken over already, is lost.
  void lose(worker_id worker);
  /// The rank has a new worker, whose number on standby, if it has been there, was `standby`.
  void worker_ready(worker_id worker, generation_id standby);
  void rank_down(rank_id id);

  /// `what` is untrusted, and is ignored unless it is about a communicator of the set.
  void receive(worker_id from, const report& what, byte_view tail);

  /// Builds the communicators that are missing, and gives up those that are late or of no more use.
  void review();

  void check_invariants() const;

private:
  struct prepared {
    comm_id id{};
    /// A worker that takes over gets its new name here.
    std::vector<worker_id> workers;
    /// These have yet to report that they are connected.
    std::vector<worker_id> awaited;
    /// The workers have been asked to take over.
    bool promoted = false;
    /// They must have connected, or taken over, by this time.
    time_point due = never;
  };

  bool is_needed(team_id id) const;
  bool serves(const prepared& comm) const;
  prepared* find(comm_id comm, worker_id member);
  void build(team_id id);
  void take_over(rank_id first);
  void fail(const prepared& comm, rank_id reporter, const std::string& cause,
            std::vector<worker_id> suspects);
  template <class F>
  void give_up_if(F unwanted);

  const config& settings_;
  const hardware_facts& hardware_;
  const worker_table& workers_;
  ledger_clock& clock_;
  agenda& todo_;
  team_table& teams_;
  command_sink& commands_;

  /// This has the number of each rank's standby worker, or 0.
  per_rank<generation_id> members_;
  std::map<team_id, prepared> comms_;
  /// This many communicators have failed since the set was last ready. None is built before this
  /// time.
  int failures_ = 0;
  time_point paused_until_{};
  std::uint64_t takeovers_ = 0;
};

} // namespace regroup::runtime
