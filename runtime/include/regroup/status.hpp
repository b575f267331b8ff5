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
  /// The rank has no worker yet, or is replacing one. Requests wait.
  starting,
  up,
  /// The rank's restart budget is spent, or its GPU or node is lost. Requests fail until `revive`.
  down,
};

/// One rank, as its device actor sees it.
struct device_status {
  rank_id rank = no_rank;
  device_state state = device_state::starting;
  /// The generation is 0 before the first worker, and is raised when a new one is ready.
  generation_id generation = 0;
  /// The worker's process id on its own machine while the rank is up, else 0.
  int pid = 0;
  /// How many workers have been started after the first.
  std::uint64_t restarts = 0;
  /// Why the last worker ended, or empty if none has.
  std::string last_fault{};
  /// How many spares could take over at once, with memory mapped and code loaded and set up.
  int spares = 0;
  /// Why the rank is down, as errors give it. It is empty in any other state.
  std::string down_cause{};
};

struct node_status {
  /// The node's address, as in `config::nodes`.
  std::string address{};
  bool connected = false;
  /// How often the node has connected to this world. Each connection begins with no memory.
  std::uint64_t incarnation = 0;
  /// Why the node is not connected, if that is known.
  std::string problem{};
  /// What the node last said of itself. It is empty if the world has asked for the host backend.
  machine_info machine{};
};

enum class world_state : std::uint8_t { starting, ready, rebuilding, degraded, stopping, failed };

struct memory_status {
  /// The bytes that are held in arenas.
  std::uint64_t reserved_bytes = 0;
  /// The bytes that buffers and scratch take.
  std::uint64_t used_bytes = 0;
  /// The bytes that are held in host arenas, and the bytes that host buffers take.
  std::uint64_t host_reserved_bytes = 0;
  std::uint64_t host_used_bytes = 0;
  /// The part of `used_bytes` that is scratch.
  std::uint64_t scratch_bytes = 0;
  /// The total and free memory of the GPU, or on the host backend of the machine, with all that
  /// uses it. The worker measures them when its arenas change, and each second while it works. They
  /// are 0 while there is no worker.
  std::uint64_t device_total_bytes = 0;
  std::uint64_t device_free_bytes = 0;
};

/// On the direct engine, a collective is the load of the ranks whose workers run it.
struct load_status {
  /// How many requests the worker holds.
  std::size_t in_flight = 0;
  /// For how long in all the rank's workers have held any request.
  duration busy_time{};
  /// The share of about the last second in which they held any, from 0 to 1.
  double utilization = 0;
};

/// A process that is connected to a served world.
struct client_status {
  /// Counts the server's connections, from 1.
  std::uint64_t id = 0;
  /// `HOST:PORT`, or empty for a client on the server's machine.
  std::string address{};
  /// The process id of a client on the server's machine, if the server can see it, else 0.
  int pid = 0;
  /// If false, the client has gone, and memory that it has mapped is kept until its process ends.
  bool connected = true;
  std::size_t open_requests = 0;
  std::size_t buffers = 0;
  std::size_t leases = 0;
};

struct world_status {
  /// The state is `degraded` while a rank is down, and `failed` if the world could not start or has
  /// lost its context.
  world_state state = world_state::starting;
  /// Why the world failed.
  std::optional<failure> problem{};
  /// The placement says `automatic` until the machine has been inspected.
  regroup::placement placement{};
  /// These three lists have one item for each rank.
  std::vector<device_status> devices{};
  std::vector<memory_status> memory{};
  std::vector<load_status> load{};
  /// The epoch of the communicator of all ranks.
  epoch_id epoch = 0;
  /// How often that communicator has been connected after the first time.
  std::uint64_t rebuilds = 0;
  /// How often work has been sent again after a fault.
  std::uint64_t replays = 0;
  /// How many requests await their reply.
  std::size_t open_requests = 0;
  /// How many requests workers have, answered or not.
  std::size_t in_flight = 0;
  std::size_t live_buffers = 0;
  std::uint64_t staged_bytes = 0;
  std::size_t leases = 0;
  /// The nodes, in the order of `config::nodes`.
  std::vector<node_status> nodes{};
  /// Whether a standby set could take over now. `placement.standby` says whether there is to be
  /// one.
  bool standby_ready = false;
  /// How often a standby set has taken over.
  std::uint64_t takeovers = 0;
  /// How many requests a resident kernel has served, not counting uploads and downloads.
  std::uint64_t resident_requests = 0;
  /// The clients of a served world, if the request has come through its server.
  std::vector<client_status> clients{};
};

std::string_view name_of(device_state state);
std::string_view name_of(world_state state);

} // namespace regroup
#pragma GCC visibility pop
