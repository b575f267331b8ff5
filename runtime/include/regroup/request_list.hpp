#pragma once

// The one list of all that a client can ask and be told. The actors' interfaces and handlers, CAF's
// type ids, what a client can submit and the names in metrics all come from it.

#include <regroup/checkpoints.hpp>
#include <regroup/compute.hpp>
#include <regroup/control.hpp>
#include <regroup/lease.hpp>
#include <regroup/metrics.hpp>
#include <regroup/named_buffers.hpp>
#include <regroup/python_actors.hpp>

#include <array>
#include <concepts>
#include <string_view>

/// A row is a request to a world or to a device, or else a value or an actor's handle that travels
/// in a message. Its place is its number in compiled programs, so **new rows go last**.
#define REGROUP_PROTOCOL(REQUEST, DEVICE_REQUEST, VALUE, HANDLE)                                   \
  REQUEST(all_gather)                                                                              \
  REQUEST(all_reduce)                                                                              \
  REQUEST(all_to_all)                                                                              \
  REQUEST(all_to_all_v)                                                                            \
  REQUEST(allocate)                                                                                \
  REQUEST(allocate_host)                                                                           \
  VALUE(any_buffer)                                                                                \
  REQUEST(await_buffer)                                                                            \
  REQUEST(await_ready)                                                                             \
  REQUEST(axpy)                                                                                    \
  REQUEST(borrow)                                                                                  \
  REQUEST(broadcast)                                                                               \
  REQUEST(cancel)                                                                                  \
  VALUE(cancel_result)                                                                             \
  REQUEST(capabilities)                                                                            \
  REQUEST(cast)                                                                                    \
  REQUEST(compile_module)                                                                          \
  REQUEST(copy)                                                                                    \
  REQUEST(create_barrier)                                                                          \
  REQUEST(create_team)                                                                             \
  REQUEST(destroy_barrier)                                                                         \
  REQUEST(destroy_team)                                                                            \
  HANDLE(device_actor)                                                                             \
  VALUE(device_status)                                                                             \
  VALUE(done)                                                                                      \
  REQUEST(download)                                                                                \
  REQUEST(dump_flight)                                                                             \
  VALUE(event)                                                                                     \
  VALUE(failure)                                                                                   \
  REQUEST(fill)                                                                                    \
  VALUE(flight_record)                                                                             \
  REQUEST(gather)                                                                                  \
  REQUEST(get_device)                                                                              \
  VALUE(gpu_module)                                                                                \
  REQUEST(group)                                                                                   \
  REQUEST(health)                                                                                  \
  VALUE(host_buffer)                                                                               \
  VALUE(host_data)                                                                                 \
  REQUEST(join)                                                                                    \
  REQUEST(launch)                                                                                  \
  REQUEST(lease)                                                                                   \
  VALUE(leased_buffer)                                                                             \
  REQUEST(load_library)                                                                            \
  REQUEST(load_module)                                                                             \
  REQUEST(metrics)                                                                                 \
  DEVICE_REQUEST(rebuild_context)                                                                  \
  REQUEST(reduce)                                                                                  \
  REQUEST(reduce_scatter)                                                                          \
  DEVICE_REQUEST(revive)                                                                           \
  REQUEST(run_sequence)                                                                            \
  REQUEST(scale)                                                                                   \
  REQUEST(scatter)                                                                                 \
  REQUEST(send_recv)                                                                               \
  REQUEST(shutdown)                                                                                \
  REQUEST(status)                                                                                  \
  REQUEST(subscribe)                                                                               \
  REQUEST(task)                                                                                    \
  VALUE(task_done)                                                                                 \
  VALUE(task_library)                                                                              \
  REQUEST(unsubscribe)                                                                             \
  DEVICE_REQUEST(unwatch)                                                                          \
  REQUEST(upload)                                                                                  \
  REQUEST(wait_at_barrier)                                                                         \
  DEVICE_REQUEST(watch)                                                                            \
  VALUE(world_capabilities)                                                                        \
  VALUE(world_health)                                                                              \
  VALUE(world_metrics)                                                                             \
  VALUE(world_status)                                                                              \
  REQUEST(find)                                                                                    \
  REQUEST(list_buffers)                                                                            \
  VALUE(buffer_listing)                                                                            \
  REQUEST(drop)                                                                                    \
  REQUEST(seal)                                                                                    \
  REQUEST(load_actor)                                                                              \
  REQUEST(call_actor)                                                                              \
  REQUEST(find_module)                                                                             \
  REQUEST(find_library)                                                                            \
  REQUEST(drop_code)                                                                               \
  REQUEST(save)                                                                                    \
  REQUEST(load)

namespace regroup {

// These requests name actors, so protocol.hpp defines them.
struct get_device;
struct subscribe;
struct unsubscribe;
struct unwatch;
struct watch;

namespace detail {

template <class... Types>
struct type_list {
  static constexpr std::size_t size = sizeof...(Types);

  /// Returns `size` for a type that is not in the list.
  template <class Type>
  static constexpr std::size_t index_of() {
    std::size_t index = 0;
    (void)((std::same_as<Type, Types> || (++index, false)) || ...);
    return index;
  }

  template <class Type>
  static constexpr bool has = index_of<Type>() != size;
};

template <class Ignored, class... Types>
using all_but_first = type_list<Types...>;

#define REGROUP_SKIP(type)
#define REGROUP_TYPE(type) , regroup::type
#define REGROUP_NAME(type) #type,

using world_requests =
    all_but_first<void REGROUP_PROTOCOL(REGROUP_TYPE, REGROUP_SKIP, REGROUP_SKIP, REGROUP_SKIP)>;

/// A device answers `status` too.
using device_requests =
    type_list<status REGROUP_PROTOCOL(REGROUP_SKIP, REGROUP_TYPE, REGROUP_SKIP, REGROUP_SKIP)>;

inline constexpr std::array<std::string_view, world_requests::size> request_names{
    REGROUP_PROTOCOL(REGROUP_NAME, REGROUP_SKIP, REGROUP_SKIP, REGROUP_SKIP)};

#undef REGROUP_NAME
#undef REGROUP_TYPE
#undef REGROUP_SKIP

} // namespace detail

template <class Request>
concept world_request = detail::world_requests::has<Request>;

template <class Request>
concept device_request = detail::device_requests::has<Request>;

/// A request has the same number in every release.
template <world_request Request>
inline constexpr std::size_t request_number = detail::world_requests::index_of<Request>();

} // namespace regroup
