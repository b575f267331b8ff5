#pragma once

#include <regroup/ids.hpp>
#include <regroup/log.hpp>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace regroup::testing {
class injector;
} // namespace regroup::testing

#pragma GCC visibility push(default)
namespace regroup {

/// What owns memory and executes. `automatic` takes the GPU if the machine has one.
enum class backend_kind : std::uint8_t { automatic, cuda, host };

/// What moves data between ranks. `direct` reads and writes the peers' memory, which needs all
/// ranks on one machine, on the host backend or on one GPU. `automatic` is `direct` there, and
/// otherwise `nccl` or `gloo`.
enum class engine_kind : std::uint8_t { automatic, nccl, gloo, direct };

/// What a worker is.
enum class isolation_kind : std::uint8_t {
  /// Each worker is a process of its own. Any fault of it is survived.
  process,
  /// Each worker is a thread of the service, in the device's primary context. It can borrow the
  /// service's memory. A kernel's fault ends the world, and a crash the service.
  thread,
};

/// What becomes of a team when one of its ranks is down.
enum class loss_policy : std::uint8_t {
  /// The team's collectives fail until the rank is revived, but for a `send_recv` between others.
  fail,
  /// The team goes on with its other ranks. A request that is open then, or that names the rank,
  /// still fails unless it `may_shrink`.
  shrink,
};

/// How the teams of a worker that has died get their next communicator, on NCCL and Gloo.
enum class recovery_policy : std::uint8_t {
  /// A spare takes the worker's place, and connects with the survivors.
  rebuild,
  /// One spare of each rank has connected with the others beforehand, and they all take over. While
  /// no such set is ready, the world rebuilds.
  standby,
};

std::string_view name_of(backend_kind backend);
std::string_view name_of(engine_kind engine);
std::string_view name_of(isolation_kind isolation);
std::string_view name_of(loss_policy policy);
std::string_view name_of(recovery_policy policy);

inline constexpr int max_ranks = 256;
inline constexpr int max_spares = 8;

/// How a world is laid out, and its limits.
struct config { // NOLINT(clang-analyzer-optin.performance.Padding): new fields go last
  int ranks = 1;
  backend_kind backend = backend_kind::automatic;
  engine_kind engine = engine_kind::automatic;
  /// The GPUs to use on each machine, dealt out to its ranks in turn. Empty means all that are
  /// visible.
  std::vector<int> devices{};
  /// Lets several ranks use one GPU, on which their processes take turns.
  bool share_gpus = false;
  isolation_kind isolation = isolation_kind::process;

  /// The deadline of a request that sets none.
  duration timeout = std::chrono::seconds{30};
  /// Work that makes no progress for this long is cut off, and a worker that holds it is replaced.
  duration run_limit = std::chrono::seconds{120};
  /// How long a worker may take to start, and a communicator to connect or to close.
  duration start_limit = std::chrono::seconds{60};
  /// How long a worker may take to confirm that work which was cut off has drained.
  duration fence_grace = std::chrono::seconds{5};
  /// How long a worker may stay stopped by a signal.
  duration stop_grace = std::chrono::milliseconds{500};

  /// A rank goes down when it needs more restarts than this within `restart_window`.
  int max_restarts = 10;
  duration restart_window = std::chrono::minutes{1};
  loss_policy on_rank_loss = loss_policy::fail;
  /// How often a request is sent again after a worker that held it has died or got stuck.
  int max_replays = 5;
  /// Workers that each rank keeps ready to take over, up to `max_spares`. Each holds a GPU context.
  /// Threads need none, and get none.
  int spares = 1;

  /// How many answered requests the flight recorder keeps, and how many open ones it shows.
  std::size_t flight_records = 1024;
  /// If not empty, this file is replaced with the flight recorder's JSON after each fault.
  std::string flight_file{};
  /// If not empty, this file is replaced with the recorder's trace when the world ends.
  std::string trace_file{};

  /// How many requests that may be open at once.
  std::size_t max_open_requests = std::size_t{1} << 17U;
  /// How many bytes of open uploads and downloads that the service may hold, and as many of
  /// arguments.
  std::size_t max_staged_bytes = std::size_t{8} << 30U;
  /// Bytes per rank that keep work in place all-or-nothing. They are taken on demand.
  std::size_t scratch_limit = std::size_t{16} << 30U;
  /// The most bytes that a rank may hold in all, scratch included. 0 leaves the limit to the
  /// device.
  std::size_t memory_limit = 0;
  /// The most bytes of host buffers that a rank may hold. 0 leaves the limit to the machine.
  std::size_t host_buffer_limit = std::size_t{16} << 30U;
  /// Memory that nothing has used for this long goes back to the driver, within twice that time.
  duration arena_idle_limit = std::chrono::seconds{10};

  /// The worker executable. Empty means `$REGROUP_WORKER`, else the one that came with the library.
  std::string worker_path{};
  /// `NAME=value` entries that workers get on top of the service's environment. Threads can't.
  std::vector<std::string> worker_environment{};

  /// The name that tells this world from others in metrics and logs.
  std::string name = "default";
  /// The sink for log records. Without one, neither the world nor its worker processes print
  /// anything.
  log_sink log{};

  /// The injector of faults, which `testing::harness::admit` sets. Without it, no fault can be
  /// injected.
  std::shared_ptr<testing::injector> faults{};

  /// `HOST:PORT` of each node. They take the ranks in equal runs, in this order. Empty means that
  /// all ranks are on this machine.
  std::vector<std::string> nodes{};
  /// The folder that holds `ca.pem`, `world.pem` and `world.key`, for a world with nodes.
  std::string certs{};
  /// A node and its world give each other up after a silence this long, and a sixth more at most.
  duration node_timeout = std::chrono::milliseconds{1500};

  /// The GPUs to use in place of `devices`, by their UUIDs as `nvidia-smi -L` prints them, or by
  /// the beginnings of those. Each machine uses those that it has.
  std::vector<std::string> device_uuids{};
  /// Makes NCCL join ranks that share a GPU by its network, as it must before version 2.30, and not
  /// by its peer-to-peer transport.
  bool share_over_sockets = false;

  recovery_policy recovery = recovery_policy::rebuild;
  /// A rank that is down is revived after this long. The pause doubles each time that it goes down
  /// again within `restart_window`, up to 64 times. With 0, it waits for `revive`.
  duration revive_after{};

  /// The command of a process from which workers are forked, which the Python package sets.
  std::vector<std::string> worker_template{};

  /// Lets a worker that has its GPU to itself keep a kernel there while small requests keep coming,
  /// which saves each its launch. Other processes on that GPU then wait longer for their turns.
  bool resident_kernel = true;
};

} // namespace regroup
#pragma GCC visibility pop
