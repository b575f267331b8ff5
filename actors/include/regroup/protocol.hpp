#pragma once

// All that a client can ask. Each request gets exactly one reply, by its deadline: its `reply`
// type, or a `caf::error` that `failure_of` explains. Requests that use the same bytes run in the
// order in which they arrive, so a client need not wait for one reply before it sends the next
// request.

#include <regroup/buffer.hpp>
#include <regroup/caf_compat.hpp>
#include <regroup/host_data.hpp>
#include <regroup/options.hpp>
#include <regroup/status.hpp>

namespace regroup {

/// The request has finished on every rank.
struct done {
  /// Of the communicator that a collective ran on. 0 for other requests.
  epoch_id epoch = 0;
  /// More than 1 if faults made the world send work again. It took effect once all the same.
  std::uint32_t attempts = 0;
};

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

// Requests to a world.

/// A new buffer of `count` zeroes.
struct allocate {
  using reply = any_buffer;

  rank_id rank = 0;
  dtype type = dtype::f32;
  std::size_t count = 0;
  regroup::options options{};
};

/// Overwrites all of `to`. Type and count must match.
struct upload {
  using reply = done;

  any_buffer to;
  host_data data;
  regroup::options options{};
};

struct download {
  using reply = host_data;

  any_buffer from;
  regroup::options options{};
};

/// Combines the ranks' inputs element by element, and gives every rank the same bits. All buffers
/// have one type and count. A rank's output is its input, or does not overlap it.
struct all_reduce {
  using reply = done;

  buffer_list inputs;
  regroup::op op = regroup::op::sum;
  /// Empty for in place.
  buffer_list outputs{};
  regroup::options options{};
};

/// Answered once all workers are up and connected. No other request needs it: they wait as well.
struct await_ready {
  using reply = done;

  regroup::options options{};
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

using world_actor = actor_answering<allocate, upload, download, all_reduce, await_ready, status,
                                    get_device, shutdown>;

} // namespace regroup

REGROUP_LOCAL_MESSAGE(regroup::all_reduce)
REGROUP_LOCAL_MESSAGE(regroup::allocate)
REGROUP_LOCAL_MESSAGE(regroup::any_buffer)
REGROUP_LOCAL_MESSAGE(regroup::await_ready)
REGROUP_LOCAL_MESSAGE(regroup::device_status)
REGROUP_LOCAL_MESSAGE(regroup::done)
REGROUP_LOCAL_MESSAGE(regroup::download)
REGROUP_LOCAL_MESSAGE(regroup::failure)
REGROUP_LOCAL_MESSAGE(regroup::get_device)
REGROUP_LOCAL_MESSAGE(regroup::host_data)
REGROUP_LOCAL_MESSAGE(regroup::rebuild_context)
REGROUP_LOCAL_MESSAGE(regroup::revive)
REGROUP_LOCAL_MESSAGE(regroup::shutdown)
REGROUP_LOCAL_MESSAGE(regroup::status)
REGROUP_LOCAL_MESSAGE(regroup::unwatch)
REGROUP_LOCAL_MESSAGE(regroup::upload)
REGROUP_LOCAL_MESSAGE(regroup::watch)
REGROUP_LOCAL_MESSAGE(regroup::world_status)
