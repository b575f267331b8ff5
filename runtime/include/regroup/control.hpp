#pragma once

// The requests that steer and watch a world and its devices, and use no buffers.

#include <regroup/events.hpp>
#include <regroup/requests.hpp>
#include <regroup/status.hpp>

#pragma GCC visibility push(default)
namespace regroup {

// Requests to a device actor.

/// Replaces the rank's worker, at no cost to its restart budget. Answered when the new one is
/// ready.
struct rebuild_context {
  std::optional<duration> timeout{};
};

/// Gives a rank that is down a fresh budget. Answered when the rank is up.
struct revive {
  std::optional<duration> timeout{};
};

// Requests to a world.

/// Asks for the world's status, and is answered at once, whatever the load. A device actor answers
/// it too.
struct status {
  using reply = world_status;
};

/// Waits until the workers of the team are up and connected. No other request needs it: they wait
/// as well.
struct await_ready {
  using reply = done;
  regroup::options options{};
  /// If true, the request also waits until each of those ranks has all its spares, with the code
  /// that has been loaded, and until any standby set is ready.
  bool spares = false;
};

/// Gives `ranks`, in this order, a communicator of their own, which requests name in their options.
/// Answered once it is connected. Creating the same team again is no error.
struct create_team {
  using reply = done;

  std::string name;
  std::vector<rank_id> ranks;
  std::optional<duration> timeout{};
};

/// Frees the name at once. Requests that the team has accepted still run.
struct destroy_team {
  using reply = done;

  std::string name;
};

/// Creating the same barrier again is no error.
struct create_barrier {
  using reply = done;

  std::string name;
  std::vector<rank_id> ranks;
  /// The time limit of each round, counted from its first arrival. The default is
  /// `config::timeout`.
  std::optional<duration> timeout{};
  /// Under `loss_policy::shrink`, lets its rounds pass without the ranks that are down.
  bool may_shrink = false;
};

/// Waits until all the barrier's ranks have arrived in this round, and the requests on those ranks
/// that reached the world before the last arrival are over.
struct wait_at_barrier {
  using reply = done;

  std::string name;
  rank_id rank = 0;
};

/// Fails the barrier's waiters.
struct destroy_barrier {
  using reply = done;

  std::string name;
};

struct cancel_result {
  /// How many requests now fail with `cancelled`.
  std::size_t cancelled = 0;
  /// How many requests had started, and go on.
  std::size_t too_late = 0;
};

/// Fails the open requests with this tag that have not started. Answered at once, whatever the
/// load.
struct cancel {
  using reply = cancel_result;

  std::uint64_t tag = 0;
};

/// What a world supports. It refuses the rest with `unsupported`.
struct world_capabilities {
  /// The collectives that it runs, named as in `collective_names`.
  std::vector<std::string> collectives{};
  /// The types that buffers can hold and collectives can move.
  std::vector<dtype> types{};
  /// The types that can be reduced, with each of `ops` and with `premul_sum`.
  std::vector<dtype> reducible_types{};
  std::vector<op> ops{};
  std::size_t largest_group = 0;
  std::size_t most_teams = 0;
  /// These are as in its `config`.
  duration timeout{};
  duration run_limit{};
  duration start_limit{};
  duration fence_grace{};
  std::size_t max_open_requests = 0;
};

/// Asks what the world supports, and is answered once the machine has been inspected.
struct capabilities {
  using reply = world_capabilities;

  regroup::options options{};
};

/// Asks for the flight record, and is answered at once, whatever the load.
struct dump_flight {
  using reply = flight_record;
};

/// Refuses new requests, gives open ones `grace` to finish and fails the rest. Answered when every
/// worker has been reaped. The world then ends, and its buffers with it.
struct shutdown {
  using reply = done;

  duration grace = std::chrono::seconds{5};
};

} // namespace regroup
#pragma GCC visibility pop
