#pragma once

// All that a client can ask. Each request gets exactly one reply, by its deadline: its `reply`
// type, or a `caf::error` that `failure_of` explains. Requests that use the same bytes run in the
// order in which they arrive, so a client need not wait for one reply before it sends the next
// request.

#include <regroup/caf_compat.hpp>
#include <regroup/compute.hpp>
#include <regroup/events.hpp>
#include <regroup/lease.hpp>
#include <regroup/metrics.hpp>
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

/// Sends `listener` a `device_status` whenever the state or generation changes from the one in the
/// reply. The device does not keep the listener alive.
struct watch {
  caf::actor_addr listener;
};

struct unwatch {
  caf::actor_addr listener;
};

/// Answered at once, whatever the load. A device actor answers it too.
struct status {
  using reply = world_status;
};

/// Supervises one rank. Its address stays while workers come and go.
using device_actor = caf::typed_actor<
    compat::signature<rebuild_context, device_status>, compat::signature<revive, device_status>,
    compat::signature<watch, device_status>, compat::signature<unwatch, device_status>,
    compat::signature<status, device_status>>;

// Requests to a world, besides those of requests.hpp, compute.hpp, lease.hpp and metrics.hpp.

/// Answered once the workers of the team are up and connected. No other request needs it: they wait
/// as well.
struct await_ready {
  using reply = done;
  regroup::options options{};
  /// Also waits until each of those ranks has all its spares, with the code that has been loaded.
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
  /// For each round, from its first arrival. The default is `config::timeout`.
  std::optional<duration> timeout{};
};

/// Answered once all the barrier's ranks have arrived in this round, and the requests on those
/// ranks that reached the world before the last arrival are over.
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
  /// Requests that now fail with `cancelled`.
  std::size_t cancelled = 0;
  /// Requests that had started, and go on.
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
  /// As in `collective_names`.
  std::vector<std::string> collectives{};
  /// What buffers can hold and collectives can move.
  std::vector<dtype> types{};
  /// What can be reduced, with each of `ops` and with `premul_sum`.
  std::vector<dtype> reducible_types{};
  std::vector<op> ops{};
  std::size_t largest_group = 0;
  std::size_t most_teams = 0;
};

/// Answered once the machine has been inspected.
struct capabilities {
  using reply = world_capabilities;

  regroup::options options{};
};

/// Sends `listener` an `event` for all that happens from now on. The world does not keep it alive.
struct subscribe {
  using reply = done;
  caf::actor_addr listener;
};

struct unsubscribe {
  using reply = done;
  caf::actor_addr listener;
};

/// Answered at once, whatever the load.
struct dump_flight {
  using reply = flight_record;
};

struct get_device {
  using reply = device_actor;

  rank_id rank = 0;
};

/// Refuses new requests, gives open ones `grace` to finish and fails the rest. Answered when every
/// worker has been reaped. The world then ends, and its buffers with it.
struct shutdown {
  using reply = done;

  duration grace = std::chrono::seconds{5};
};

template <class... Requests>
using actor_answering = caf::typed_actor<compat::signature<Requests, typename Requests::reply>...>;

using world_actor =
    actor_answering<allocate, allocate_host, copy, await_buffer, upload, download, lease, borrow,
                    all_reduce, reduce, reduce_scatter, broadcast, all_gather, gather, scatter,
                    all_to_all, all_to_all_v, send_recv, group, join, load_module, compile_module,
                    load_library, launch, task, fill, cast, scale, axpy, run_sequence, create_team,
                    destroy_team, create_barrier, wait_at_barrier, destroy_barrier, cancel,
                    capabilities, await_ready, status, health, metrics, subscribe, unsubscribe,
                    dump_flight, get_device, shutdown>;

} // namespace regroup
#pragma GCC visibility pop

REGROUP_BEGIN_MESSAGES(regroup, 0)
REGROUP_ERROR_CODE(regroup, regroup::errc)
REGROUP_MESSAGE(regroup, regroup::all_gather)
REGROUP_MESSAGE(regroup, regroup::all_reduce)
REGROUP_MESSAGE(regroup, regroup::all_to_all)
REGROUP_MESSAGE(regroup, regroup::all_to_all_v)
REGROUP_MESSAGE(regroup, regroup::allocate)
REGROUP_MESSAGE(regroup, regroup::allocate_host)
REGROUP_MESSAGE(regroup, regroup::any_buffer)
REGROUP_MESSAGE(regroup, regroup::await_buffer)
REGROUP_MESSAGE(regroup, regroup::await_ready)
REGROUP_MESSAGE(regroup, regroup::axpy)
REGROUP_MESSAGE(regroup, regroup::borrow)
REGROUP_MESSAGE(regroup, regroup::broadcast)
REGROUP_MESSAGE(regroup, regroup::cancel)
REGROUP_MESSAGE(regroup, regroup::cancel_result)
REGROUP_MESSAGE(regroup, regroup::capabilities)
REGROUP_MESSAGE(regroup, regroup::cast)
REGROUP_MESSAGE(regroup, regroup::compile_module)
REGROUP_MESSAGE(regroup, regroup::copy)
REGROUP_MESSAGE(regroup, regroup::create_barrier)
REGROUP_MESSAGE(regroup, regroup::create_team)
REGROUP_MESSAGE(regroup, regroup::destroy_barrier)
REGROUP_MESSAGE(regroup, regroup::destroy_team)
REGROUP_HANDLE(regroup, regroup::device_actor)
REGROUP_MESSAGE(regroup, regroup::device_status)
REGROUP_MESSAGE(regroup, regroup::done)
REGROUP_MESSAGE(regroup, regroup::download)
REGROUP_MESSAGE(regroup, regroup::dump_flight)
REGROUP_MESSAGE(regroup, regroup::event)
REGROUP_MESSAGE(regroup, regroup::failure)
REGROUP_MESSAGE(regroup, regroup::fill)
REGROUP_MESSAGE(regroup, regroup::flight_record)
REGROUP_MESSAGE(regroup, regroup::gather)
REGROUP_MESSAGE(regroup, regroup::get_device)
REGROUP_MESSAGE(regroup, regroup::gpu_module)
REGROUP_MESSAGE(regroup, regroup::group)
REGROUP_MESSAGE(regroup, regroup::health)
REGROUP_MESSAGE(regroup, regroup::host_buffer)
REGROUP_MESSAGE(regroup, regroup::host_data)
REGROUP_MESSAGE(regroup, regroup::join)
REGROUP_MESSAGE(regroup, regroup::launch)
REGROUP_MESSAGE(regroup, regroup::lease)
REGROUP_MESSAGE(regroup, regroup::leased_buffer)
REGROUP_MESSAGE(regroup, regroup::load_library)
REGROUP_MESSAGE(regroup, regroup::load_module)
REGROUP_MESSAGE(regroup, regroup::metrics)
REGROUP_MESSAGE(regroup, regroup::rebuild_context)
REGROUP_MESSAGE(regroup, regroup::reduce)
REGROUP_MESSAGE(regroup, regroup::reduce_scatter)
REGROUP_MESSAGE(regroup, regroup::revive)
REGROUP_MESSAGE(regroup, regroup::run_sequence)
REGROUP_MESSAGE(regroup, regroup::scale)
REGROUP_MESSAGE(regroup, regroup::scatter)
REGROUP_MESSAGE(regroup, regroup::send_recv)
REGROUP_MESSAGE(regroup, regroup::shutdown)
REGROUP_MESSAGE(regroup, regroup::status)
REGROUP_MESSAGE(regroup, regroup::subscribe)
REGROUP_MESSAGE(regroup, regroup::task)
REGROUP_MESSAGE(regroup, regroup::task_done)
REGROUP_MESSAGE(regroup, regroup::task_library)
REGROUP_MESSAGE(regroup, regroup::unsubscribe)
REGROUP_MESSAGE(regroup, regroup::unwatch)
REGROUP_MESSAGE(regroup, regroup::upload)
REGROUP_MESSAGE(regroup, regroup::wait_at_barrier)
REGROUP_MESSAGE(regroup, regroup::watch)
REGROUP_MESSAGE(regroup, regroup::world_capabilities)
REGROUP_MESSAGE(regroup, regroup::world_health)
REGROUP_MESSAGE(regroup, regroup::world_metrics)
REGROUP_MESSAGE(regroup, regroup::world_status)
REGROUP_END_MESSAGES(regroup)
