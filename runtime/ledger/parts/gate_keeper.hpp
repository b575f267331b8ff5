#pragma once

#include "runtime/ledger/parts/team_table.hpp"

namespace regroup::runtime {

/// Owns the state of each share's gate, by which a worker may take a step on its own that the
/// ledger could otherwise not keep it from, or would have to be asked for.
///
/// A program with a tag begins behind a gate, so that `cancel` reaches it in the worker. A small
/// collective in place has its commit point behind one, which saves the second trip. The ledger
/// closes that gate before it decides anything about the entry, and so learns on which side it is.
class gate_keeper {
public:
  gate_keeper(const hardware_facts& hardware, worker_table& workers, team_table& teams,
              command_sink& commands)
      : hardware_{hardware}, workers_{workers}, teams_{teams}, commands_{commands} {}

  /// Each of these is called as a share is sent, and returns whether it has put up a gate.
  bool guard_start(const entry& e, share& which) const;
  bool guard_commit(entry& e) const;

  /// Returns whether no worker has begun a program, or ever will. Otherwise the shares that are
  /// `closed` come back unbegun.
  bool withhold(entry& e);

  /// Takes the entry past its commit point if its worker has. Otherwise that is the ledger's again.
  void settle_commit(entry& e) {
    if (e.at() == stage::running && !e.is_program() && e.shares.front().gate == gate_state::open)
      close_commit(e);
  }

  static void check_invariants(entry_list open);

private:
  bool has_gate(const entry& e) const;
  bool close(entry& e, std::uint32_t member);
  void close_commit(entry& e);

  const hardware_facts& hardware_;
  worker_table& workers_;
  team_table& teams_;
  command_sink& commands_;
};

} // namespace regroup::runtime
