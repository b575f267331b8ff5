catch2 = dependency('catch2', include_type: 'system')

test_programs = [
  executable(
    'regroup-test-service',
    'support/service.cpp',
    dependencies: [regroup_dep, fmt, dl],
    kwargs: quick,
  ),
  shared_module(
    'regroup-test-tasks',
    'support/tasks.cpp',
    name_prefix: '',
    dependencies: [runtime_headers, dl],
  ),
  shared_module(
    'regroup-test-typed',
    'support/typed_tasks.cpp',
    name_prefix: '',
    dependencies: runtime_headers,
  ),
  shared_module(
    'regroup-test-bridge',
    'torch/bridge.cpp',
    name_prefix: '',
    dependencies: regroup_testing_dep,
    kwargs: quick,
  ),
]
configure_file(input: 'shards.py', output: 'regroup-test-shards.py', copy: true)
configure_file(input: 'torch/check.py', output: 'regroup-torch-check.py', copy: true)

helper_lib = shared_library(
  'regroup-test-helper',
  'support/versioned_helper.cpp',
  name_prefix: '',
  include_directories: private_headers,
)
foreach version : ['1', '2']
  test_programs += shared_module(
    'regroup-test-version' + version,
    'support/versioned_tasks.cpp',
    name_prefix: '',
    cpp_args: '-DTASKS_VERSION=' + version,
    include_directories: private_headers,
    link_with: helper_lib,
    dependencies: [runtime_headers, dl],
  )
endforeach

another_release = {
  'cpp_args': ['-UREGROUP_VERSION', '-DREGROUP_VERSION="0.0.0"'],
  'dependencies': worker_dep,
}
test_programs += [
  executable('regroup-test-old-worker', '../runtime/worker/main.cpp', kwargs: another_release),
  shared_module(
    'regroup-test-old-worker',
    '../runtime/worker/in_service.cpp',
    name_prefix: '',
    kwargs: another_release,
  ),
]

if with_cuda
  test_programs += shared_module(
    'regroup-test-driver',
    'support/stand_in_driver.cpp',
    'support/stand_in_kernels.cpp',
    name_prefix: '',
    include_directories: private_headers,
    dependencies: [nccl_project.get_variable('nccl_dep'), cpu_kernels_dep, kernels_dep],
  )
  test_programs += shared_module(
    'regroup-test-nvtx',
    'support/nvtx_recorder.cpp',
    name_prefix: '',
    dependencies: nccl_project.get_variable('nccl_dep'),
  )
  test_programs += executable(
    'regroup-kernel-check',
    'kernels/gpu_kernel_check.cpp',
    'support/exact.cpp',
    link_with: check_lib,
    cpp_args: '-ffp-contract=off',
    dependencies: [regroup_dep, worker_dep],
  )
endif

test_programs += executable(
  'regroup-fuzz-server',
  'served/fuzzer.cpp',
  dependencies: [regroup_dep, runtime_dep],
  link_depends: tasks_so,
  kwargs: quick,
)

subdir('simulator')
executable(
  'regroup-simulator',
  'simulator/main.cpp',
  link_with: simulator_lib,
  dependencies: runtime_dep,
)

# Not built by default, since not every compiler has ThreadSanitizer. GCC's does not model fences,
# which here order only wake-ups and never data.
executable(
  'regroup-link-stress',
  'runtime/link_stress.cpp',
  '../runtime/base/descriptor.cpp',
  '../runtime/base/limits.cpp',
  '../runtime/base/os.cpp',
  '../runtime/link/endpoint.cpp',
  '../runtime/link/ring.cpp',
  cpp_args: ['-fsanitize=thread', '-g', cpp.get_id() == 'gcc' ? '-Wno-tsan' : []],
  link_args: '-fsanitize=thread',
  include_directories: private_headers,
  dependencies: [runtime_headers, threads],
  build_by_default: false,
)

# `tests/consumers` builds this, since GCC 12 must refuse it. It is listed for the linter.
executable(
  'regroup-await-temporary',
  'support/await_temporary.cpp',
  dependencies: regroup_dep,
  build_by_default: false,
)

subdir('tools')

# Tests are long and run once, so they are compiled for a quick build.
test_main = static_library(
  'regroup-test-main',
  'support/main.cpp',
  dependencies: [catch2, runtime_dep],
  kwargs: quick,
)
tests_exe = executable(
  'regroup-tests',
  # Only these include CAF. Side by side, they share the batches of a unity build.
  'actors/barrier_test.cpp',
  'actors/config_test.cpp',
  'actors/device_test.cpp',
  'actors/event_test.cpp',
  'actors/harness_test.cpp',
  'actors/lease_test.cpp',
  'actors/lifetime_test.cpp',
  'actors/limit_test.cpp',
  'actors/metrics_test.cpp',
  'actors/node_guard_test.cpp',
  'actors/node_test.cpp',
  'actors/protocol_test.cpp',
  'actors/scheduler_test.cpp',
  'actors/served_access_test.cpp',
  'actors/served_test.cpp',
  '../examples/consumer/fault_test.cpp',
  'support/test_world.cpp',

  'actors/all_reduce_test.cpp',
  'actors/blame_test.cpp',
  'actors/buffer_test.cpp',
  'actors/bystander_test.cpp',
  'actors/checkpoint_test.cpp',
  'actors/collective_test.cpp',
  'actors/deadline_test.cpp',
  'actors/direct_test.cpp',
  'actors/gpu_memory_test.cpp',
  'actors/hardware_test.cpp',
  'actors/host_buffer_test.cpp',
  'actors/inheritance_test.cpp',
  'actors/join_test.cpp',
  'actors/kernel_test.cpp',
  'actors/log_test.cpp',
  'actors/named_buffer_test.cpp',
  'actors/pending_test.cpp',
  'actors/quarantine_test.cpp',
  'actors/recovery_test.cpp',
  'actors/resident_test.cpp',
  'actors/sequence_test.cpp',
  'actors/shrink_test.cpp',
  'actors/spare_test.cpp',
  'actors/standby_test.cpp',
  'actors/stored_sequence_test.cpp',
  'actors/task_test.cpp',
  'actors/team_test.cpp',
  'actors/thread_test.cpp',
  'actors/typed_task_test.cpp',
  'actors/upgrade_test.cpp',
  'actors/watchdog_test.cpp',
  'kernels/cpu_segments_test.cpp',
  'kernels/narrow_float_test.cpp',
  'runtime/broker_test.cpp',
  'runtime/gates_test.cpp',
  'runtime/gloo_engine_test.cpp',
  'runtime/placement_test.cpp',
  'runtime/remote_rank_test.cpp',
  'runtime/ring_test.cpp',
  ledger_tests,
  'support/command.cpp',
  'support/exact.cpp',
  'support/ledger_rig.cpp',
  'support/own_device.cpp',
  'support/system.cpp',
  'support/test_nodes.cpp',
  command_tests,
  cpp_args: cpp.get_supported_arguments('-Wno-c2y-extensions'), # Catch2's macros use __COUNTER__
  cpp_pch: 'support/pch/tests.hpp',
  link_with: [check_lib, service_lib, simulator_lib, storage_lib],
  link_whole: test_main,
  dependencies: [caf_network, catch2, httplib, json, prometheus, regroup_testing_dep, worker_dep],
  kwargs: quick,
)

test(
  'regroup',
  tests_exe,
  depends: [test_programs, worker_exe, worker_so, bench_programs, regroup_exe, examples],
  timeout: 1200,
)

benchmark(
  'ledger',
  executable('regroup-ledger-bench', 'bench/ledger_bench.cpp', dependencies: runtime_dep),
)
