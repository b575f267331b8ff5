#pragma once

#include <regroup/failure.hpp>
#include <regroup/machine.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#pragma GCC visibility push(default)
namespace regroup {

enum class device_state : std::uint8_t {
  /// It has no worker yet, or is replacing one. Requests wait.
  starting,
  up,
  /// Its restart budget is spent, or its GPU or node is lost. Requests fail until `revive`.
  down,
};

/// One rank, as its device actor sees it.
struct device_status {
  rank_id rank = no_rank;
  device_state state = device_state::starting;
  /// Raised when a new worker is ready. 0 before the first.
  generation_id generation = 0;
  /// The worker's process id on its own machine while the rank is up, else 0.
  int pid = 0;
  /// Workers started after the first.
  std::uint64_t restarts = 0;
  /// Why the last worker ended. Empty if none has.
  std::string last_fault{};
  /// Those that could take over at once, with memory mapped and code loaded and set up.
  int spares = 0;
  /// Why it is down, as errors give it. Empty in any other state.
  std::string down_cause{};
};

struct node_status {
  /// As in `config::nodes`.
  std::string address{};
  bool connected = false;
  /// Counts its connections to this world, each of which begins with no memory. 0 before the first.
  std::uint64_t incarnation = 0;
  /// Why it is not connected, if that is known.
  std::string problem{};
  /// What it last said of itself. Empty if the world has asked for the host backend.
  machine_info machine{};
};

enum class world_state : std::uint8_t { starting, ready, rebuilding, degraded, stopping, failed };

struct memory_status {
  /// Held in arenas.
  std::uint64_t reserved_bytes = 0;
  /// Taken by buffers and scratch.
  std::uint64_t used_bytes = 0;
  /// The same for host buffers.
  std::uint64_t host_reserved_bytes = 0;
  std::uint64_t host_used_bytes = 0;
  /// The part of `used_bytes` that is scratch.
  std::uint64_t scratch_bytes = 0;
  /// Of the GPU, or on the host backend the machine, with all that uses it. The worker measures
  /// them when its arenas change, and each second while it works. 0 while there is no worker.
  std::uint64_t device_total_bytes = 0;
  std::uint64_t device_free_bytes = 0;
};

/// On the direct engine, a collective is the load of the ranks whose workers run it.
struct load_status {
  /// Requests that the worker holds.
  std::size_t in_flight = 0;
  /// For how long in all the rank's workers have held any.
  duration busy_time{};
  /// The share of about the last second in which they did, from 0 to 1.
  double utilization = 0;
};

struct world_status {
  /// `degraded` while a rank is down, and `failed` if it could not start or has lost its context.
  world_state state = world_state::starting;
  /// Why it failed.
  std::optional<failure> problem{};
  /// Still `automatic` until the machine has been inspected.
  regroup::placement placement{};
  /// By rank.
  std::vector<device_status> devices{};
  std::vector<memory_status> memory{};
  std::vector<load_status> load{};
  /// Of the communicator of all ranks.
  epoch_id epoch = 0;
  /// How often that communicator has been connected after the first time.
  std::uint64_t rebuilds = 0;
  /// How often work has been sent again after a fault.
  std::uint64_t replays = 0;
  /// Requests that await their reply.
  std::size_t open_requests = 0;
  /// Requests that workers have, answered or not.
  std::size_t in_flight = 0;
  std::size_t live_buffers = 0;
  std::uint64_t staged_bytes = 0;
  std::size_t leases = 0;
  /// In the order of `config::nodes`.
  std::vector<node_status> nodes{};
};

std::string_view name_of(device_state state);
std::string_view name_of(world_state state);

} // namespace regroup
#pragma GCC visibility pop
