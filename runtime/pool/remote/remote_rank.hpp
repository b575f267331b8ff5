#pragma once

#include "runtime/ledger/sinks.hpp"
#include "runtime/pool/remote/transfer_queue.hpp"

#include <map>
#include <set>

namespace regroup::remote {

/// Owns the world's side of one rank on a node: it passes the ledger's commands on, and the
/// worker's reports back.
///
/// Host buffers stay in the service, where clients can touch them, so their copies become
/// transfers. Device arenas that were lost with the node are made again under their old ids before
/// the ledger hears of a worker.
class remote_rank {
public:
  remote_rank(rank_id rank, runtime::rank_sink& ledger, runtime::arena_keeper& host_arenas,
              batch_writer& out)
      : worker_{rank}, ledger_{ledger}, host_arenas_{host_arenas}, out_{out} {}

  // The ledger makes these calls, which do not call it back.

  void send(const runtime::command& what, runtime::byte_view tail);
  void transfer(const runtime::work_item& what, const runtime::payload& data) {
    transfers_.add(what, data);
  }
  void kill(worker_id worker, runtime::exit_cause why);

  // These calls take the node's records. Each throws `runtime::link_corrupt` for what no working
  // node would say.

  void take(const worker_ready& news);
  void take(const standby_ready& news);
  void take(const worker_lost& news);
  void take(const worker_exited& news);
  void take(const pass_report& news);
  void take(const gauges& news) { gauges_ = news; }

  /// Forgets all that the rank had on its node, which is lost.
  void wipe();

  /// Returns whether anything moved.
  bool poll();

  bool has_workers() const { return announced_ != 0 || !retired_.empty(); }
  bool awaits_exit() const { return !dying_.empty(); }
  const gauges& last_gauges() const { return gauges_; }

private:
  void create_on_host(const runtime::create_arena& wanted);
  void copy_on_host(const runtime::segment& head, runtime::byte_view tail);
  void restore_next();
  void on_created(runtime::arena_id arena);
  void pass(const runtime::command& what, runtime::byte_view tail = {});
  void tell(const runtime::report& what, std::string_view tail = {});
  transfer_queue* transfers_of(worker_id worker);
  bool move_transfers(worker_id worker, transfer_queue& open);

  /// The rank's worker, whose generation is 0 while the rank has none that is of use, and the
  /// number that it had on standby.
  worker_id worker_;
  generation_id standby_ = 0;
  runtime::rank_sink& ledger_;
  runtime::arena_keeper& host_arenas_;
  batch_writer& out_;
  transfer_queue transfers_;
  /// These workers have retired, by the node's account, and finish these transfers.
  std::map<generation_id, transfer_queue> retired_;
  gauges gauges_;
  /// The worker that the node has, by its own account, and those that it has not reaped.
  generation_id announced_ = 0;
  /// The ledger has heard that this worker, and no later one, is ready.
  generation_id last_ready_ = 0;
  std::set<generation_id> dying_;

  /// The sizes of the device arenas that the node lacks, and the one that it is making again.
  std::map<runtime::arena_id, std::uint64_t> missing_;
  runtime::arena_id restoring_ = 0;
  std::optional<runtime::create_arena> wanted_on_host_;
};

} // namespace regroup::remote
