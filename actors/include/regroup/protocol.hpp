#pragma once

// The actors' interfaces, for the requests that request_list.hpp lists. Each request gets exactly
// one reply, by its deadline: its `reply` type, or a `caf::error` that `failure_of` explains.
// Requests that use the same bytes run in the order in which they arrive, so a client need not wait
// for one reply before it sends the next request.

#include <regroup/caf_compat.hpp>
#include <regroup/request_list.hpp>

#pragma GCC visibility push(default)
namespace regroup {

template <class... Requests>
using actor_answering = caf::typed_actor<compat::signature<Requests, typename Requests::reply>...>;

namespace detail {

template <class... Requests>
actor_answering<Requests...> world_actor_for(type_list<Requests...>);

template <class... Requests>
caf::typed_actor<compat::signature<Requests, device_status>...>
    device_actor_for(type_list<Requests...>);

} // namespace detail

/// Sends `listener` a `device_status` whenever the state or generation changes from the one in the
/// reply. The device does not keep the listener alive.
struct watch {
  caf::actor_addr listener;
};

struct unwatch {
  caf::actor_addr listener;
};

/// Supervises one rank. Its address stays while workers come and go.
using device_actor = decltype(detail::device_actor_for(detail::device_requests{}));

/// Sends `listener` an `event` for all that happens from now on. The world does not keep it alive.
struct subscribe {
  using reply = done;
  caf::actor_addr listener;
};

struct unsubscribe {
  using reply = done;
  caf::actor_addr listener;
};

struct get_device {
  using reply = device_actor;

  rank_id rank = 0;
};

using world_actor = decltype(detail::world_actor_for(detail::world_requests{}));

} // namespace regroup
#pragma GCC visibility pop

#define REGROUP_OWN_MESSAGE(type) REGROUP_MESSAGE(regroup, regroup::type)
#define REGROUP_OWN_HANDLE(type) REGROUP_HANDLE(regroup, regroup::type)

REGROUP_BEGIN_MESSAGES(regroup, 0)
REGROUP_ERROR_CODE(regroup, regroup::errc)
REGROUP_PROTOCOL(REGROUP_OWN_MESSAGE, REGROUP_OWN_MESSAGE, REGROUP_OWN_MESSAGE, REGROUP_OWN_HANDLE)
REGROUP_END_MESSAGES(regroup)

#undef REGROUP_OWN_HANDLE
#undef REGROUP_OWN_MESSAGE
