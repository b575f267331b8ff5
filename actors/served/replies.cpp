#include "actors/served/replies.hpp"

#include "actors/served/fields.hpp"
#include "actors/served/grants.hpp"
#include "actors/served/held_handles.hpp"

#include <regroup/error.hpp>

#include <set>

namespace regroup::served {

// NOLINTBEGIN(misc-no-recursion): an event may hold a flight record, whose events hold none
REGROUP_WIRE_FIELDS(buffer_listing, buffers)
REGROUP_WIRE_FIELDS(cancel_result, cancelled, too_late)
REGROUP_WIRE_FIELDS(client_status, id, address, pid, connected, open_requests, buffers, leases)
REGROUP_WIRE_FIELDS(device_status, rank, state, generation, pid, restarts, last_fault, spares,
                    down_cause)
REGROUP_WIRE_FIELDS(done, epoch, attempts, ranks, device_time)
REGROUP_WIRE_FIELDS(event, kind, time, rank, generation, spare, team, epoch, tag, reason, cause,
                    flight)
REGROUP_WIRE_FIELDS(flight_record, time, requests, events)
REGROUP_WIRE_FIELDS(gpu_info, name, memory_bytes, compute_capability, uuid, problem, exclusive, mps)
REGROUP_WIRE_FIELDS(granted_device, rank)
REGROUP_WIRE_FIELDS(granted_host_buffer, handle, where)
REGROUP_WIRE_FIELDS(granted_lease, number, where)
REGROUP_WIRE_FIELDS(histogram, counts, count, sum)
REGROUP_WIRE_FIELDS(load_status, in_flight, busy_time, utilization)
REGROUP_WIRE_FIELDS(machine_info, built_with_cuda, driver_version, nccl_version, gpu_present, gpus,
                    cuda_problem, nccl_problem)
REGROUP_WIRE_FIELDS(memory_place, arena, is_new, arena_bytes, offset, gpu)
REGROUP_WIRE_FIELDS(memory_status, reserved, used, host_reserved, host_used, scratch, total, unused)
REGROUP_WIRE_FIELDS(node_status, address, connected, incarnation, problem, machine)
REGROUP_WIRE_FIELDS(placement, backend, engine, devices, reason, nodes, shares_gpus, gpus,
                    shares_over_sockets, spares, caveats, standby)
REGROUP_WIRE_FIELDS(rank_progress, rank, state)
REGROUP_WIRE_FIELDS(request_metrics, latency, errors, bytes)
REGROUP_WIRE_FIELDS(request_record, serial, tag, operation, team, stage, attempts, epoch, error,
                    accepted, started, fenced, answered, ranks)
REGROUP_WIRE_FIELDS(world_capabilities, collectives, types, reducible_types, ops, largest_group,
                    most_teams, timeout, run_limit, start_limit, fence_grace, max_open_requests)
REGROUP_WIRE_FIELDS(world_health, ready, live, reason)
REGROUP_WIRE_FIELDS(world_metrics, name, now, ready, requests, faults, recovery, dropped_logs)
REGROUP_WIRE_FIELDS(world_status, state, problem, where, devices, memory, loads, epoch, rebuilds,
                    replays, open_requests, in_flight, live_buffers, staged_bytes, leases, nodes,
                    standby_ready, takeovers, resident_requests, clients)
REGROUP_WIRE_FIELDS(world_terms, timeout, fence_grace, max_open_requests, max_staged_bytes,
                    on_nodes)

template <>
struct fields<task_done> {
  static void visit(auto& whole, auto& each) {
    each(whole.epoch, whole.attempts, whole.ranks, whole.device_time, whole.returned,
         whole.graph_steps);
  }
};

namespace {

class reply_writer : public field_writer<reply_writer> {
public:
  explicit reply_writer(grants& handles)
      : field_writer{frame_kind::reply, largest_reply}, handles_{handles} {}

  using field_writer::put;

  void put(std::string_view from) { put_text(from); }

  void put(const any_buffer& from) {
    handles_.grant(from);
    put(from.id());
  }

  template <class Routine>
  void put(const detail::code_handle<Routine>& from) {
    handles_.grant(from.code());
    (*this)(from.code()->world, from.code()->id, from.names());
  }

  void put(const std::shared_ptr<const flight_record>& from) {
    put(from != nullptr);
    if (from)
      put(*from);
  }

private:
  grants& handles_;
};

class reply_reader : public field_reader<reply_reader> {
public:
  reply_reader(const frame& from, held_handles& handles)
      : field_reader{from, largest_reply}, handles_{handles} {}

  using field_reader::take;

  /// A record only views its few words, so they are kept for good.
  void take(std::string_view& to) {
    static std::mutex mutex;
    static auto& words = *new std::set<std::string>;
    const std::scoped_lock lock{mutex};
    to = *words.emplace(take_text()).first;
  }

  void take(any_buffer& to) {
    const auto id = next<buffer_id>();
    to = {id, handles_.make_keeper(frame_kind::release_buffer, id.allocation.serial)};
  }

  template <class Routine>
  void take(detail::code_handle<Routine>& to) {
    const auto code = std::make_shared<detail::loaded_code>();
    (*this)(code->world, code->id);
    code->keeper = handles_.make_keeper(frame_kind::release_code, code->id);
    for (auto& name : next<std::vector<std::string>>())
      code->routines.push_back({std::move(name)});
    to = detail::code_handle<Routine>{code};
  }

  void take(std::shared_ptr<const flight_record>& to) {
    if (!next<bool>())
      return;
    if (std::exchange(has_flight_, true))
      throw bad_frame{"a flight record holds another"};
    to = std::make_shared<const flight_record>(next<flight_record>());
  }

private:
  held_handles& handles_;
  bool has_flight_ = false;
};

// NOLINTEND(misc-no-recursion)

template <class... Replies>
std::optional<any_reply> first_of(const caf::message& message) {
  std::optional<any_reply> found;
  std::ignore = ((message.match_elements<Replies>() &&
                  (found.emplace(std::in_place_type<Replies>, message.get_as<Replies>(0)), true)) ||
                 ...);
  return found;
}

} // namespace

std::optional<any_reply> plain_reply(const caf::message& message) {
  if (message.match_elements<caf::error>())
    return failure_of(message.get_as<caf::error>(0));
  return first_of<done, task_done, any_buffer, host_data, buffer_listing, cancel_result,
                  device_status, event, flight_record, gpu_module, task_library, world_capabilities,
                  world_health, world_metrics, world_status>(message);
}

frame write_reply(std::uint64_t id, const any_reply& reply, grants& handles) {
  reply_writer to{handles};
  to(id, std::chrono::steady_clock::now(), reply);
  return to.finish();
}

read_reply take_reply(const frame& from, held_handles& handles, duration clock_offset) {
  reply_reader reader{from, handles};
  read_reply read;
  reader(read.id, read.written);
  reader.set_clock_offset(-clock_offset);
  reader(read.reply);
  reader.finish();
  return read;
}

} // namespace regroup::served
