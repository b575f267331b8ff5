public_headers = declare_dependency(
  include_directories: include_directories('include'),
  dependencies: [runtime_headers, caf],
)

cpp.has_header('dlpack/dlpack.h', required: true)
prometheus = dependency('prometheus-cpp-core', include_type: 'system')

exported = {
  'version': meson.project_version(),
  'link_args': [
    '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
    '-Wl,-Bsymbolic-functions',
  ],
  'link_depends': files('exports.map'),
  'install': true,
  'install_rpath': '$ORIGIN',
}

# The part of nodes that needs no CAF.
remote_lib = static_library(
  'regroup-remote',
  'remote/batch.cpp',
  'remote/courier.cpp',
  'remote/relay.cpp',
  'remote/remote_rank.cpp',
  include_directories: include_directories('include'),
  dependencies: runtime_dep,
)

regroup_lib = shared_library(
  'regroup',
  'barrier.cpp',
  'bindings.cpp',
  'client.cpp',
  'config_file.cpp',
  'context.cpp',
  'crew.cpp',
  'device.cpp',
  'dlpack.cpp',
  'error.cpp',
  'flight_formats.cpp',
  'front_desk.cpp',
  'front_desk_code.cpp',
  'front_desk_leases.cpp',
  'lease.cpp',
  'loaded_code.cpp',
  'machine_info.cpp',
  'newsroom.cpp',
  'operands.cpp',
  'prometheus.cpp',
  'remote/certificates.cpp',
  'remote/fleet.cpp',
  'remote/line.cpp',
  'remote/network.cpp',
  'remote/node.cpp',
  'remote/session.cpp',
  'remote/stand_in.cpp',
  'remote/tls_alerts.cpp',
  'statistics.cpp',
  'step_reader.cpp',
  'values.cpp',
  'world.cpp',
  'world_life.cpp',
  'world_nodes.cpp',
  cpp_pch: '../tools/pch/actors.hpp',
  include_directories: private_headers,
  link_whole: runtime_lib,
  link_with: remote_lib,
  dependencies: [caf_network, dl, fmt, json, prometheus, public_headers],
  kwargs: exported,
)

# All that a program needs to embed regroup. It shows no private header.
regroup_dep = declare_dependency(link_with: regroup_lib, dependencies: public_headers)

testing_lib = shared_library(
  'regroup-testing',
  'testing/harness.cpp',
  'testing/plan.cpp',
  'testing/random_plan.cpp',
  link_with: regroup_lib,
  dependencies: [json, runtime_dep],
  include_directories: include_directories('include'),
  kwargs: exported,
)

# For a program's tests, on top of that.
regroup_testing_dep = declare_dependency(link_with: testing_lib, dependencies: regroup_dep)
