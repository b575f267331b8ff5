// From replies to Python's objects. Each class of `regroup._replies` takes its fields in this
// order.

#include "python/src/conversions.hpp"

namespace regroup::python {
namespace {

/// Each overload of `of` converts one type. They are members so that all can call each other.
struct writer {
  template <class... Fields>
  static nb::object make(const char* name, const Fields&... fields) {
    static const nb::handle classes = nb::module_::import_("regroup._replies").release();
    return classes.attr(name)(of(fields)...);
  }

  template <class T>
  static nb::object of(const T& from) {
    if constexpr (std::is_enum_v<T>)
      return to_python(name_of(from));
    else if constexpr (std::is_arithmetic_v<T> || std::same_as<T, any_buffer>)
      return nb::cast(from, nb::rv_policy::copy);
    else if constexpr (std::derived_from<T, nb::object>)
      return from;
    else
      return to_python(from);
  }

  template <class T>
  static nb::object of(const std::optional<T>& from) {
    return from ? of(*from) : nb::none();
  }

  template <class T>
  static nb::object of(const std::vector<T>& from) {
    nb::list all;
    for (const auto& each : from)
      all.append(of(each));
    return all;
  }

  template <class Key, class T>
  static nb::object of(const std::map<Key, T>& from) {
    nb::dict all;
    for (const auto& [key, each] : from)
      all[of(key)] = of(each);
    return all;
  }

  static nb::object of(duration from) { return of(std::chrono::duration<double>{from}.count()); }
  static nb::object of(const rank_set& from) { return of(from.to_vector()); }
  static nb::object of(const buffer_id& x) { return make("LostRange", x.rank, x.offset, x.count); }
  static nb::object of(const named_buffer& x) {
    return make("NamedBuffer", x.name, x.buffer, x.sealed, x.shape, x.file_type);
  }

  static nb::object of(const client_status& x) {
    return make("ClientStatus", x.id, x.address, x.pid, x.connected, x.open_requests, x.buffers,
                x.leases);
  }

  static nb::object of(const gpu_info& x) {
    return make("Gpu", x.name, x.memory_bytes, x.compute_capability, x.uuid);
  }

  static nb::object of(const placement& x) {
    return make("Placement", x.backend, x.engine, x.devices, x.reason, x.nodes, x.shares_gpus,
                x.gpus, x.shares_over_sockets, x.spares, x.caveats, x.standby);
  }

  static nb::object of(const memory_status& x) {
    return make("MemoryStatus", x.reserved_bytes, x.used_bytes, x.host_reserved_bytes,
                x.host_used_bytes, x.scratch_bytes, x.device_total_bytes, x.device_free_bytes);
  }

  static nb::object of(const load_status& x) {
    return make("LoadStatus", x.in_flight, x.busy_time, x.utilization);
  }

  static nb::object of(const node_status& x) {
    return make("NodeStatus", x.address, x.connected, x.incarnation, x.problem);
  }

  static nb::object of(const histogram& x) {
    return make("Histogram", std::vector(histogram::bounds.begin(), histogram::bounds.end()),
                std::vector(x.counts.begin(), x.counts.end()), x.count, x.sum);
  }

  static nb::object of(const request_metrics& x) {
    return make("RequestMetrics", x.latency, x.errors, x.bytes);
  }
};

} // namespace

/// What a worker has printed may be no UTF-8.
nb::object to_python(std::string_view from) {
  const auto bytes = std::span{from};
  return nb::steal(PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "surrogateescape"));
}

nb::object to_python(const buffer_listing& from) {
  return writer::of(from.buffers);
}

nb::object to_python(const cancel_result& from) {
  return writer::make("CancelResult", from.cancelled, from.too_late);
}

nb::object to_python(const device_status& from) {
  return writer::make("DeviceStatus", from.rank, from.state, from.generation, from.pid,
                      from.restarts, from.last_fault, from.spares, from.down_cause);
}

nb::object to_python(const done& from) {
  return writer::make("Done", from.epoch, from.attempts, from.ranks, from.device_time, nb::list{},
                      std::size_t{0});
}

nb::object to_python(const task_done& from) {
  nb::list returned;
  for (const auto& bytes : from.returned)
    returned.append(to_bytes(bytes));
  return writer::make("Done", from.epoch, from.attempts, from.ranks, from.device_time, returned,
                      from.graph_steps);
}

nb::object to_python(const event& from) {
  return writer::make("Event", from.kind, from.time.time_since_epoch(), from.rank, from.generation,
                      from.spare, from.team, from.epoch, from.tag, from.reason, from.cause,
                      to_string(from));
}

nb::object to_python(const failure& from) {
  return writer::make("Error", from.code, from.rank, from.cause, from.effect, from.ranks,
                      from.lost);
}

nb::object to_python(const flight_record& from) {
  return writer::make("FlightRecord", to_json(from), to_trace(from));
}

nb::object to_python(const host_data& from) {
  return nb::bytearray{from.bytes().data(), from.bytes().size()};
}

nb::object to_python(const log_record& from) {
  return writer::make("LogRecord", from.level, from.world, from.rank, from.from_worker, from.text);
}

nb::object to_python(const testing::landing& from) {
  return writer::make("Landing", from.id, to_string(from.fault), from.rank,
                      from.time.time_since_epoch());
}

nb::object to_python(const world_capabilities& from) {
  return writer::make("Capabilities", from.collectives, from.types, from.reducible_types, from.ops,
                      from.largest_group, from.most_teams, from.timeout, from.run_limit,
                      from.start_limit, from.fence_grace, from.max_open_requests);
}

nb::object to_python(const world_health& from) {
  return writer::make("Health", from.ready, from.live, from.reason);
}

nb::object to_python(const world_metrics& from) {
  return writer::make("Metrics", from.name, from.status, from.ready, from.requests, from.faults,
                      from.recovery, from.dropped_logs, to_prometheus(from));
}

nb::object to_python(const world_status& from) {
  return writer::make("Status", from.state, from.problem, from.placement, from.devices, from.memory,
                      from.load, from.epoch, from.rebuilds, from.replays, from.open_requests,
                      from.in_flight, from.live_buffers, from.staged_bytes, from.leases, from.nodes,
                      from.standby_ready, from.takeovers, from.resident_requests, from.clients);
}

} // namespace regroup::python
