#pragma once

#include "runtime/ledger/parts/allocation_table.hpp"
#include "runtime/ledger/parts/arena_manager.hpp"
#include "runtime/ledger/parts/attempt_tracker.hpp"
#include "runtime/ledger/parts/gate_keeper.hpp"
#include "runtime/ledger/parts/gpu_sharing.hpp"
#include "runtime/ledger/parts/hardware_facts.hpp"
#include "runtime/ledger/parts/segment_plan.hpp"

namespace regroup::runtime {

/// Turns shares into the commands that workers are sent: operations for an engine, instructions,
/// segments and transfers. It owns the commands that are being written, and the plan of segments.
class command_encoder {
public:
  command_encoder(const config& settings, const hardware_facts& hardware,
                  const allocation_table& allocations, arena_manager& arenas,
                  attempt_tracker& attempts, const gate_keeper& gates, gpu_sharing& sharing,
                  command_sink& commands)
      : hardware_{hardware}, allocations_{allocations}, arenas_{arenas}, attempts_{attempts},
        gates_{gates}, sharing_{sharing}, commands_{commands}, plan_{allocations},
        batches_{settings.ranks} {}

  /// Sends the collectives of an entry that is `running`: all, or those of a program's phase.
  void send_collective(entry& e);
  /// Tells the workers of `ranks` to start what their engines have been sent since the last call.
  void end_batch(std::span<const rank_id> ranks);

  /// Decides who writes the staged outputs of an entry that has just committed.
  void divide_staged_outputs(entry& e) {
    e.slices = 0;
    if (!e.has_staged_outputs || !hardware_.engine().runs_segments)
      return;
    plan_.plan_collective(e);
    if (!plan_.empty())
      divide(e);
  }

  bool writes_staged_outputs(const entry& e, std::uint32_t member) const {
    return hardware_.engine().runs_segments ? member < e.slices
                                            : e.shares[member].memory.needed() != 0;
  }

  /// Sends a share of an entry that is `local`.
  void send_local(entry& e, std::uint32_t member, rank_id runner) {
    if (e.is(request_kind::upload) || e.is(request_kind::download))
      send_transfer(e, runner);
    else
      send_segments(e, member, runner);
  }

  /// Sends a member's steps in a program's phase.
  void send_phase(entry& e, std::uint32_t member);
  /// Sends a member's copies of what a program updates: to scratch, or back.
  void send_backup(entry& e, std::uint32_t member);
  queue_id queue_of(const entry& e) const;

private:
  struct batch_state {
    /// The rank's engine has been sent operations, and no `start_batch` since.
    bool open = false;
  };

  work_item& begin_ticket(entry& e, std::uint32_t member);
  void send_operations(entry& e, std::uint32_t member);
  void send_operation(const entry& e, std::size_t operation, std::uint32_t member, place scratch);
  void send_instruction(rank_id to, byte_view code);
  void divide(entry& e);
  void send_segments(entry& e, std::uint32_t member, rank_id runner);
  void send_transfer(entry& e, rank_id runner);

  const hardware_facts& hardware_;
  const allocation_table& allocations_;
  arena_manager& arenas_;
  attempt_tracker& attempts_;
  const gate_keeper& gates_;
  gpu_sharing& sharing_;
  command_sink& commands_;

  segment_plan plan_;
  per_rank<batch_state> batches_;
  /// These are written field by field. Building and copying each took a quarter of the time.
  command outgoing_operation_{work_item{}};
  command outgoing_segment_{segment{}};
  std::vector<std::uint64_t> outgoing_counts_;
  std::vector<std::byte> outgoing_code_;
};

} // namespace regroup::runtime
