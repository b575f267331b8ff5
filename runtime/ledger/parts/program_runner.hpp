#pragma once

#include "runtime/ledger/parts/attempt_tracker.hpp"
#include "runtime/ledger/parts/command_encoder.hpp"
#include "runtime/ledger/parts/team_table.hpp"

namespace regroup::runtime {

/// Takes programs through their passes. It owns each `program_state`, each rank's queue of
/// programs, and the counts of the programs that each rank is running.
///
/// What a replayable program updates is saved in a pass of its own, so the ledger knows that the
/// backup is whole before anything is overwritten. It is restored before a replay, and after a
/// failure, while later requests on those ranges wait.
///
/// A fault does not say which of the kernels and tasks in a worker caused it. So each that may be
/// replayed then runs alone, and one that faults alone is blamed. One that may not be replayed is
/// blamed only if it was alone in the first place. So is the call of an actor inside which its
/// worker has ended, since such a call waits for its own kernels.
class program_runner {
public:
  program_runner(const hardware_facts& hardware, agenda& todo, entry_table& entries,
                 worker_table& workers, team_table& teams, attempt_tracker& attempts,
                 command_encoder& encoder)
      : hardware_{hardware}, todo_{todo}, entries_{entries}, workers_{workers}, teams_{teams},
        attempts_{attempts}, encoder_{encoder}, ranks_{workers.size()} {}

  /// Queues a program for an attempt.
  void hold(entry& e);
  /// Takes a program out of the queue that it is in, if it is `held` or `queued`.
  void leave_queue(const entry& e);

  /// Has a program leave out its absent members, as soon as no worker holds it.
  static void shrink_later(entry& e) { e.job.program->shrinks = true; }
  /// Ends the attempt at a program that no worker holds, because its members are about to change.
  void set_aside(entry& e);

  /// Begins the attempts that wait in the rank's queue, as far as there is room.
  void serve(rank_id id) {
    while (!ranks_[id].queue.empty() && begin_next(id)) {
    }
  }
  /// Has every queue served, since a program waits in its first rank's for what happens on any.
  void serve_all_later();

  /// A program is over when it has succeeded, or has an error to fail with.
  struct status {
    bool over = false;
    std::optional<failure> error{};
  };

  /// Does what follows from any news of a program that is in a pass, and is not answered.
  status advance(entry& e);
  /// Does what follows from any news of a program that has failed, which may have to be restored.
  /// Returns whether it can retire.
  bool wind_down(entry& e);

  // This is the news of a program. `advance` or `wind_down` acts on it.

  /// Steps of the program are going to a worker.
  static void note_sent(entry& e) { e.job.program->wrote = e.job.program->dirty = true; }
  void note_share_finished(const entry& e, worker_id worker) {
    workers_.end_pass(worker, encoder_.queue_of(e));
  }
  /// The worker has found the share's gate closed, but the program was not cancelled in time.
  void take_back_unbegun(entry& e, share& which);
  static void note_returned(entry& e, std::uint32_t member, rank_id id, std::string_view bytes);
  static void note_step_failed(entry& e, rank_id id, const instruction_failed& news,
                               std::string_view cause);
  /// The worker that held this share has exited.
  static void note_exit(entry& e, std::uint32_t member, const exit_cause& end);
  static void note_overrun(entry& e) { e.job.program->overran = true; }
  /// Returns whether that is the attempt's worst interruption so far. A copy to or from the backup
  /// is never interrupted, but only sent again.
  static bool interrupt(entry& e, interruption how, failure cause);

  void check_invariants(entry_list open) const;

private:
  struct rank_programs {
    /// These programs have this rank as their first.
    wait_queue queue;
    /// These count the programs with this rank that are in an attempt, and that must run alone.
    std::uint32_t attempting = 0;
    std::uint32_t alone = 0;
  };

  bool has_room(const entry& e) const;
  bool begin_next(rank_id id);
  void begin_next_pass(entry& e);
  void begin_pass(entry& e, program::pass_kind pass);
  void move_to_team_of_phase(entry& e);
  void send_pass(entry& e);
  void end_attempt(entry& e, bool next_runs_alone);
  status replay_or_blame(entry& e);

  const hardware_facts& hardware_;
  agenda& todo_;
  entry_table& entries_;
  worker_table& workers_;
  team_table& teams_;
  attempt_tracker& attempts_;
  command_encoder& encoder_;

  per_rank<rank_programs> ranks_;
};

} // namespace regroup::runtime
