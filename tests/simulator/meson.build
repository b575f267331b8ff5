simulator_lib = static_library(
  'regroup-simulator',
  'client.cpp',
  'client_barriers.cpp',
  'client_collectives.cpp',
  'client_joins.cpp',
  'client_memory.cpp',
  'client_programs.cpp',
  'client_recovery.cpp',
  'client_workers.cpp',
  'cluster.cpp',
  'cluster_standby.cpp',
  'simulation.cpp',
  'worker.cpp',
  cpp_pch: '../../tools/pch/standard.hpp',
  link_with: model_lib,
  dependencies: runtime_dep,
)

ledger_tests = files(
  '../runtime/heap_test.cpp',
  '../runtime/ledger_containers_test.cpp',
  '../runtime/ledger_engines_test.cpp',
  '../runtime/ledger_recovery_test.cpp',
  '../runtime/ledger_teams_test.cpp',
  '../runtime/ledger_test.cpp',
  'simulator_test.cpp',
)
