public_headers = declare_dependency(
  include_directories: include_directories('include'),
  dependencies: [runtime_headers, caf],
)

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

regroup_lib = shared_library(
  'regroup',
  'barrier.cpp',
  'caf_support.cpp',
  'client.cpp',
  'config_file.cpp',
  'context.cpp',
  'device.cpp',
  'local_ranks.cpp',
  'prometheus.cpp',
  'rank_supervisor.cpp',
  'remote/caf_node_connection.cpp',
  'remote/certificates.cpp',
  'remote/device_proxy.cpp',
  'remote/network.cpp',
  'remote/node.cpp',
  'remote/node_ranks.cpp',
  'remote/session.cpp',
  'remote/tls_alerts.cpp',
  'served/channel.cpp',
  'served/client_process.cpp',
  'served/connect.cpp',
  'served/connection.cpp',
  'served/grants.cpp',
  'served/held_handles.cpp',
  'served/lent_memory.cpp',
  'served/local_socket.cpp',
  'served/mapped_memory.cpp',
  'served/reception.cpp',
  'served/replies.cpp',
  'served/request_reader.cpp',
  'served/request_writer.cpp',
  'served/server.cpp',
  'served/session.cpp',
  'served/wire.cpp',
  'world.cpp',
  'world_life.cpp',
  'world_turns.cpp',
  inspect_source,
  cpp_pch: 'pch/actors.hpp',
  include_directories: private_headers,
  link_whole: [runtime_lib, service_lib, storage_lib],
  dependencies: [caf_network, dl, fmt, prometheus, public_headers],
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
