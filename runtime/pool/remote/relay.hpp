#pragma once

#include "runtime/pool/local_workers.hpp"
#include "runtime/pool/remote/records.hpp"

#include <deque>
#include <filesystem>

namespace regroup::remote {

/// The folders that a node loads task libraries from, with their links resolved.
using library_folders = std::vector<std::filesystem::path>;

/// Owns a node's side of its ranks in one world: it gives that world's commands to the workers, and
/// their reports to `out`. Any `take` throws for a record that no working world would send.
class relay final : private runtime::worker_sink {
public:
  relay(rank_id first, int ranks, const config& settings, library_folders libraries,
        batch_writer& out);

  runtime::local_workers& workers() { return workers_; }

  void take(const pass_command& given);
  /// `batch` holds the bytes.
  void take(const pass_piece& given, const std::shared_ptr<const std::string>& batch);
  void take(const kill_worker& given);
  void take(const promote_worker& given);
  void take(const entrust_worker& given);
  void take(const module_part& given);
  void take(const module_warmed& given);
  void take(const module_dropped& given);

  /// These two send the gauges and the spare counts that have changed.
  void send_gauges();
  void send_spare_counts();

private:
  struct piece {
    std::uint64_t attempt;
    runtime::payload data;
  };

  /// These pieces are with one worker.
  struct open_pieces {
    std::deque<piece> uploads;
    std::deque<piece> downloads;
    std::uint64_t held_bytes = 0;

    /// Returns the piece that this attempt's report has finished, which is empty if there is none.
    runtime::payload finish(std::uint64_t attempt);
  };

  struct rank_state {
    std::map<generation_id, open_pieces> pieces;
    gauges told;
    spare_count spares_told;
  };

  void worker_ready(rank_id rank, generation_id generation, generation_id standby) override;
  void standby_ready(worker_id standby) override;
  void worker_lost(rank_id rank, generation_id generation, fault_reason reason) override;
  void worker_exited(rank_id rank, generation_id generation,
                     const runtime::exit_cause& end) override;
  void receive(rank_id rank, generation_id generation, const runtime::report& what,
               runtime::byte_view tail) override;
  void node_lost(std::span<const rank_id> ranks, const std::string& cause) override;
  /// The world sees a transfer's progress from each piece.
  void transfer_moved(worker_id /*worker*/) override {}
  /// The world drops an arena that it does not want.
  bool awaits_arena(rank_id /*rank*/, runtime::arena_id /*arena*/) const override { return true; }

  rank_state& at(rank_id rank) { return ranks_.at(static_cast<std::size_t>(rank) - first_); }
  /// Throws unless the worker's rank is here.
  worker_id checked(worker_id worker);
  void add_library(const module_part& given, const std::string& contents);

  std::size_t first_;
  std::vector<rank_state> ranks_;
  library_folders libraries_;
  batch_writer& out_;
  std::string module_so_far_;
  std::set<runtime::module_id> modules_;
  std::uint64_t warmed_ = 0;
  runtime::local_workers workers_;
};

} // namespace regroup::remote
