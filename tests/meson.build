catch2 = dependency('catch2', include_type: 'system')
dl = cpp.find_library('dl', required: false)

test_programs = [
  executable('regroup-test-service', 'support/service.cpp', dependencies: [regroup_dep, fmt, dl]),
]

if with_cuda
  test_programs += executable(
    'regroup-kernel-check',
    'kernels/gpu_kernel_check.cpp',
    'support/exact.cpp',
    link_with: check_lib,
    cpp_args: '-ffp-contract=off',
    dependencies: [regroup_dep, worker_dep],
  )
endif

# Tests are long and run once, so they are compiled for a quick build.
test_main = static_library(
  'regroup-test-main',
  'support/main.cpp',
  dependencies: [catch2, runtime_dep],
  override_options: ['optimization=0'],
)
tests_exe = executable(
  'regroup-tests',
  'actors/all_reduce_test.cpp',
  'actors/barrier_test.cpp',
  'actors/buffer_test.cpp',
  'actors/collective_test.cpp',
  'actors/deadline_test.cpp',
  'actors/device_test.cpp',
  'actors/direct_test.cpp',
  'actors/host_buffer_test.cpp',
  'actors/join_test.cpp',
  'actors/lifetime_test.cpp',
  'actors/recovery_test.cpp',
  'actors/scheduler_test.cpp',
  'actors/team_test.cpp',
  'kernels/cpu_segments_test.cpp',
  'kernels/narrow_float_test.cpp',
  'runtime/heap_test.cpp',
  'runtime/ledger_engines_test.cpp',
  'runtime/ledger_teams_test.cpp',
  'runtime/ledger_test.cpp',
  'runtime/order_test.cpp',
  'runtime/placement_test.cpp',
  'runtime/ring_test.cpp',
  'support/command.cpp',
  'support/exact.cpp',
  'support/ledger_rig.cpp',
  'support/system.cpp',
  'support/test_world.cpp',
  'tools/allreduce_test.cpp',
  'tools/bench_test.cpp',
  'tools/demo_test.cpp',
  cpp_pch: 'support/pch/tests.hpp',
  objects: worker_lib.extract_objects('host/available_memory.cpp'),
  link_with: check_lib,
  link_whole: test_main,
  dependencies: [catch2, cpu_kernels_dep, json, regroup_testing_dep, runtime_dep],
  override_options: ['optimization=0'],
)

test(
  'regroup',
  tests_exe,
  depends: [test_programs, worker_exe, baseline_exe, regroup_exe, examples],
  timeout: 1200,
)

benchmark(
  'ledger',
  executable('regroup-ledger-bench', 'bench/ledger_bench.cpp', dependencies: runtime_dep),
)
