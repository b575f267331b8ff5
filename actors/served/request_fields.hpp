#pragma once

#include "actors/served/allowance.hpp"
#include "actors/served/fields.hpp"
#include "actors/served/requests.hpp"

namespace regroup::served {

template <class... Requests>
detail::type_list<Requests..., rebuild_context, revive, watch, unwatch>
    with_device_requests(detail::type_list<Requests...>);

/// A request's number in a frame is its place here.
using all_requests = decltype(with_device_requests(detail::world_requests{}));

template <class Request>
concept has_options = requires(Request request) { request.options; };

/// A frame has none of the fields of these. The server listens in the place of a client's actors.
template <class Request>
concept has_listener = requires(Request request) { request.listener; };

template <class Request>
concept maps_memory = std::same_as<Request, lease> || std::same_as<Request, allocate_host>;

template <class Request>
cost cost_of(const Request& request, const frame& whole) {
  // The answers to these take the world as long as many other requests do.
  constexpr bool surveys =
      detail::type_list<status, metrics, dump_flight, list_buffers>::has<Request>;
  cost own{.staged_bytes = whole.tail.bytes().size(), .head_bytes = whole.head.size()};
  (has_options<Request> && !std::same_as<Request, join> ? own.work : own.control) =
      surveys ? 64 : 1;
  if constexpr (std::same_as<Request, download>)
    own.staged_bytes = request.from.bytes();
  return own;
}

REGROUP_WIRE_FIELDS(envelope, id, device, chain_id, broken_by)
REGROUP_WIRE_FIELDS(element_range, offset, count)
REGROUP_WIRE_FIELDS(dimensions, x, y, z)
REGROUP_WIRE_FIELDS(value_parameter, index)
REGROUP_WIRE_FIELDS(variable_size::term, parameter, factor)
REGROUP_WIRE_FIELDS(buffer_argument, source, use, ranges)
REGROUP_WIRE_FIELDS(tensor_layout, pattern, dimension, parts)
REGROUP_WIRE_FIELDS(options, timeout, deadline, in_chain, all_or_nothing, team, tag, may_shrink,
                    replayable, urgency, timed)

REGROUP_WIRE_FIELDS(all_gather, inputs, outputs, how)
REGROUP_WIRE_FIELDS(all_reduce, inputs, with, outputs, how)
REGROUP_WIRE_FIELDS(all_to_all, inputs, outputs, how)
REGROUP_WIRE_FIELDS(all_to_all_v, inputs, outputs, counts, how)
REGROUP_WIRE_FIELDS(allocate, rank, type, count, how, name, shape)
REGROUP_WIRE_FIELDS(allocate_host, rank, type, count, how)
REGROUP_WIRE_FIELDS(await_buffer, which, how)
REGROUP_WIRE_FIELDS(await_ready, how, spares)
REGROUP_WIRE_FIELDS(axpy, a, x, y, how)
REGROUP_WIRE_FIELDS(broadcast, outputs, root, input, how)
REGROUP_WIRE_FIELDS(call_actor, actor, message, written, arguments, how)
REGROUP_WIRE_FIELDS(cancel, tag)
REGROUP_WIRE_FIELDS(capabilities, how)
REGROUP_WIRE_FIELDS(cast, from, to, how)
REGROUP_WIRE_FIELDS(compile_module, source, flags, how, name)
REGROUP_WIRE_FIELDS(copy, from, to, how)
REGROUP_WIRE_FIELDS(create_barrier, name, ranks, timeout, may_shrink)
REGROUP_WIRE_FIELDS(create_team, name, ranks, timeout)
REGROUP_WIRE_FIELDS(destroy_barrier, name)
REGROUP_WIRE_FIELDS(destroy_team, name)
REGROUP_WIRE_FIELDS(download, from, how)
REGROUP_WIRE_FIELDS(drop, rank, name)
REGROUP_WIRE_FIELDS(drop_code, name)
REGROUP_WIRE_FIELDS(fill, to, with, how)
REGROUP_WIRE_FIELDS(find, rank, name)
REGROUP_WIRE_FIELDS(find_library, name)
REGROUP_WIRE_FIELDS(find_module, name)
REGROUP_WIRE_FIELDS(gather, inputs, root, output, how)
REGROUP_WIRE_FIELDS(get_device, rank)
REGROUP_WIRE_FIELDS(group, operations, how)
REGROUP_WIRE_FIELDS(join, name, rank, operation, how)
REGROUP_WIRE_FIELDS(launch, routine, rank, grid, block, arguments, shared_bytes, cooperative, how,
                    variable_grid)
REGROUP_WIRE_FIELDS(lease, which, use, how)
REGROUP_WIRE_FIELDS(load, path, prefix, names, layouts, ranks, sealed, replace, unnamed, timeout)
REGROUP_WIRE_FIELDS(load_actor, name, ranks, image, together, how, lasts, restored, record_prefix)
REGROUP_WIRE_FIELDS(load_library, path, how, set_up, name)
REGROUP_WIRE_FIELDS(load_module, image, how, name)
REGROUP_WIRE_FIELDS(rebuild_context, timeout)
REGROUP_WIRE_FIELDS(reduce, inputs, root, with, output, how)
REGROUP_WIRE_FIELDS(reduce_scatter, inputs, with, outputs, how)
REGROUP_WIRE_FIELDS(revive, timeout)
REGROUP_WIRE_FIELDS(run_sequence, steps, buffers, values, how)
REGROUP_WIRE_FIELDS(save, path, prefix, names, layouts, ranks, shard_bytes, timeout)
REGROUP_WIRE_FIELDS(scale, input, factor, output, how)
REGROUP_WIRE_FIELDS(scatter, outputs, root, input, how)
REGROUP_WIRE_FIELDS(seal, which, how)
REGROUP_WIRE_FIELDS(send_recv, from, to, how)
REGROUP_WIRE_FIELDS(shutdown, grace)
REGROUP_WIRE_FIELDS(task, routine, rank, arguments, how)
REGROUP_WIRE_FIELDS(upload, to, data, how)
REGROUP_WIRE_FIELDS(wait_at_barrier, name, rank)

} // namespace regroup::served
