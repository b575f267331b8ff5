#pragma once

// What a world and a node say to each other. Nothing here is a call: each record goes one way.

#include "runtime/link/fault_board.hpp"
#include "runtime/link/layout.hpp"
#include "runtime/pool/remote/batch.hpp"
#include "runtime/pool/remote/device_command.hpp"
#include "runtime/pool/worker_pool.hpp"

#include <regroup/status.hpp>

namespace regroup::remote {

/// A node serves only worlds that say the same. `link_version` covers these records too.
inline std::string protocol_version() {
  return "regroup " REGROUP_VERSION " (link " + std::to_string(runtime::link_version) + ")";
}

/// Each side sends something this often within `node_timeout`, and gives the other up when as many
/// of its own beats have brought nothing. So time for which it was held up itself does not count.
inline constexpr int beats_in_timeout = 6;

/// Bytes of one rank's uploads that may be under way, and as many of its downloads.
inline constexpr std::size_t transfer_credit = 8 * piece_bytes;

/// What is meant for a worker that has been lost is dropped.
using runtime::worker_id;

// The world sends these records.

/// This record comes first, and is answered with `inspected`.
struct session_settings {
  struct limits {
    duration node_timeout{};
    duration start_limit{};
    duration fence_grace{};
    duration stop_grace{};
    duration restart_window{};
    duration revive_after{};
    int max_restarts = 0;
    int ranks = 0;
  };

  std::string world;
  /// The IP address at which the world has reached the node.
  std::string address;
  limits given{};
  bool inspect = false;
  bool with_log = false;
  bool with_faults = false;
};

/// The ranks are in a run, and go on from where their last incarnation left off.
struct start_ranks {
  placement where;
  std::vector<device_status> ranks;
};

/// Whether a worker's ring takes a command with this tail.
inline bool fits_command(runtime::byte_view tail) {
  return tail.size() + sizeof(runtime::command) <= runtime::longest_record;
}

struct pass_command {
  worker_id to;
  runtime::command what;
  runtime::byte_view tail;
};

/// A piece of a transfer, which the worker sees as a transfer of its own, with the ticket of the
/// whole.
struct pass_piece {
  worker_id to;
  runtime::work_item what;
  runtime::byte_view uploaded;
};

struct kill_worker {
  worker_id to;
  runtime::exit_cause why;
};

struct promote_worker {
  worker_id to;
};

struct entrust_worker {
  worker_id to;
  bool user_code = false;
};

/// The parts of a module come in a row.
struct module_part {
  runtime::module_id module = 0;
  runtime::module_kind kind{};
  /// The stamp that a library had when this node had it before, or else 0.
  std::uint64_t stamp = 0;
  runtime::byte_view bytes;
  bool last = false;
};

struct module_warmed {
  runtime::module_id module = 0;
};

struct module_dropped {
  runtime::module_id module = 0;
};

/// A slot of the harness's board, for the node's copy.
struct fault_posted {
  std::uint8_t slot = 0;
  runtime::fault_board::state state{};
  testing::fault fault{};
};

using world_record = std::variant<session_settings, start_ranks, pass_command, pass_piece,
                                  kill_worker, entrust_worker, device_command, module_part,
                                  module_warmed, module_dropped, fault_posted, promote_worker>;

// The node sends these records.

struct inspected {
  machine_info machine;
  /// The address that NCCL and Gloo are to use, and `runtime::network_identity`.
  std::string address{};
  std::string network{};
};

/// The node has ended the session, though its workers may take a while to exit.
struct session_ended {
  std::string cause;
  /// Whether the node would end another session too.
  bool refused = false;
};

struct worker_ready {
  worker_id from;
  /// The worker's number on standby. Only with one can it come while the rank has a worker.
  generation_id standby = 0;
};

struct standby_ready {
  worker_id from;
};

struct worker_lost {
  worker_id from;
  fault_reason reason{};
};

struct worker_exited {
  worker_id from;
  runtime::exit_cause end;
};

/// The tail of a download's `finished` is its piece.
struct pass_report {
  worker_id from;
  runtime::report what;
  runtime::byte_view tail;
};

struct gauges {
  rank_id rank = no_rank;
  runtime::memory_reading memory{};
  std::uint64_t last_taken = 0;

  friend bool operator==(const gauges&, const gauges&) = default;
};

/// How many of a rank's spares could take over at once, after so many `module_warmed`.
struct spare_count {
  rank_id rank = no_rank;
  int spares = 0;
  std::uint64_t warmed = 0;

  friend bool operator==(const spare_count&, const spare_count&) = default;
};

/// These ranks' GPU is lost, and its workers have been reaped. Their next ones come with the arenas
/// made anew.
struct memory_lost {
  std::vector<rank_id> ranks;
  std::string cause;
};

struct library_found {
  runtime::module_id module = 0;
  std::uint64_t stamp = 0;
};

struct fault_struck {
  std::uint8_t slot = 0;
  runtime::fault_board::state state{};
  std::uint32_t entry = 0;
};

/// An `event` is the fault of a worker or a spare.
using node_record = std::variant<inspected, session_ended, worker_ready, worker_lost, worker_exited,
                                 pass_report, gauges, spare_count, memory_lost, library_found,
                                 fault_struck, device_status, event, log_record, standby_ready>;

#define REGROUP_FIELDS(type, ...)                                                                  \
  template <>                                                                                      \
  struct fields<type> {                                                                            \
    static auto of(auto& x) { return std::tie(__VA_ARGS__); }                                      \
  };

REGROUP_FIELDS(device_status, x.rank, x.state, x.generation, x.pid, x.restarts, x.last_fault,
               x.spares, x.down_cause)
REGROUP_FIELDS(event, x.rank, x.generation, x.spare, x.reason, x.cause)
REGROUP_FIELDS(gpu_info, x.name, x.memory_bytes, x.compute_capability, x.uuid, x.problem,
               x.exclusive, x.mps)
REGROUP_FIELDS(log_record, x.level, x.rank, x.from_worker, x.text)
REGROUP_FIELDS(machine_info, x.built_with_cuda, x.driver_version, x.nccl_version, x.gpu_present,
               x.gpus, x.cuda_problem, x.nccl_problem)
REGROUP_FIELDS(placement, x.backend, x.engine, x.devices, x.nodes, x.shares_gpus, x.gpus,
               x.shares_over_sockets, x.spares, x.standby)
REGROUP_FIELDS(runtime::exit_cause, x.cause, x.reason, x.whom, x.signalled, x.attempt, x.step)

REGROUP_FIELDS(session_settings, x.world, x.address, x.given, x.inspect, x.with_log, x.with_faults)
REGROUP_FIELDS(start_ranks, x.where, x.ranks)
REGROUP_FIELDS(pass_command, x.to, x.what, x.tail)
REGROUP_FIELDS(pass_piece, x.to, x.what, x.uploaded)
REGROUP_FIELDS(kill_worker, x.to, x.why)
REGROUP_FIELDS(entrust_worker, x.to, x.user_code)
REGROUP_FIELDS(module_part, x.module, x.kind, x.stamp, x.bytes, x.last)
REGROUP_FIELDS(inspected, x.machine, x.address, x.network)
REGROUP_FIELDS(memory_lost, x.ranks, x.cause)
REGROUP_FIELDS(session_ended, x.cause, x.refused)
REGROUP_FIELDS(worker_exited, x.from, x.end)
REGROUP_FIELDS(pass_report, x.from, x.what, x.tail)

#undef REGROUP_FIELDS

} // namespace regroup::remote
