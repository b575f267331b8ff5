#pragma once

// Between Python's objects and regroup's types. The package passes a struct as a dict of its
// fields, an enum as its name, and times as seconds.

#include <regroup/request_list.hpp>
#include <regroup/testing/plan.hpp>

#include <nanobind/nanobind.h>

#include <variant>

namespace regroup::python {

namespace nb = nanobind;

// These throw `nb::type_error`, which names the field at fault.
void read(nb::handle from, config& to);
void read(nb::handle from, testing::fault& to);
void read(nb::handle from, testing::plan_recipe& to);
void read(nb::handle from, std::string& to);
void read(nb::handle from, dtype& to);
void read(nb::handle from, errc& to);
void read(nb::handle from, std::vector<scalar>& to);
void read(nb::handle from, std::vector<sequence::step>& to);

/// The requests that name no actor and no memory of the service's.
using any_request =
    std::variant<all_gather, all_reduce, all_to_all, all_to_all_v, allocate, allocate_host,
                 await_buffer, await_ready, axpy, broadcast, call_actor, cancel, capabilities, cast,
                 compile_module, copy, create_barrier, create_team, destroy_barrier, destroy_team,
                 download, drop, drop_code, dump_flight, fill, find, find_library, find_module,
                 gather, group, health, join, launch, lease, list_buffers, load, load_actor,
                 load_library, load_module, metrics, reduce, reduce_scatter, run_sequence, save,
                 scale, scatter, seal, send_recv, shutdown, status, task, upload, wait_at_barrier>;

/// A request is a pair of its name and its fields.
any_request read_request(nb::handle from);

// Structs become the classes of `regroup._replies`.
nb::object to_python(const buffer_listing& from);
nb::object to_python(const cancel_result& from);
nb::object to_python(const device_status& from);
nb::object to_python(const done& from);
nb::object to_python(const event& from);
nb::object to_python(const failure& from);
nb::object to_python(const flight_record& from);
nb::object to_python(const host_data& from);
nb::object to_python(const log_record& from);
nb::object to_python(const task_done& from);
nb::object to_python(const testing::landing& from);
nb::object to_python(const world_capabilities& from);
nb::object to_python(const world_health& from);
nb::object to_python(const world_metrics& from);
nb::object to_python(const world_status& from);
nb::object to_python(std::string_view from);

inline nb::bytes to_bytes(std::string_view from) {
  return nb::bytes{from.data(), from.size()};
}

// Each of these adds its classes to the extension.
void bind_handles(nb::module_& to);
void bind_world(nb::module_& to);
void bind_harness(nb::module_& to);
void bind_worker(nb::module_& to);

/// Returns `settings` as the harness that `faults` holds admits them.
config admit(nb::handle faults, config settings);

} // namespace regroup::python
