# The worker's programs are built here, beside the command.
worker_exe = executable(
  'regroup-worker',
  '../runtime/worker/main.cpp',
  dependencies: worker_dep,
  install: true,
  install_dir: private_dir,
)
worker_so = shared_module(
  'regroup-worker',
  '../runtime/worker/in_service.cpp',
  name_prefix: '',
  # Meson passes b_lundef on to libraries, but not to modules.
  link_args: ['-Wl,--exclude-libs,ALL', get_option('b_lundef') ? '-Wl,--no-undefined' : []],
  dependencies: worker_dep,
  install: true,
  install_dir: private_dir,
)

if meson.is_subproject()
  subdir_done()
endif

cuda_flag = with_cuda ? ['-DREGROUP_WITH_CUDA'] : []

# The command's own kernels and tasks.
image_sources = files('code/image.cpp')
if with_cuda
  image_sources += custom_target(
    input: custom_target(
      input: 'code/kernels.cu',
      output: 'kernels.fatbin',
      depfile: 'kernels.d',
      command: make_fatbin,
    ),
    output: 'kernels_image.cpp',
    capture: true,
    command: [embed, 'regroup_command_image'],
  )
endif
image_lib = static_library(
  'regroup-image',
  image_sources,
  cpp_args: cuda_flag,
  include_directories: private_headers,
)
tasks_so = shared_module(
  'regroup-tasks',
  'code/tasks.cpp',
  name_prefix: '',
  link_with: image_lib,
  include_directories: private_headers,
  dependencies: [runtime_headers, dl],
  install: true,
  install_dir: private_dir,
)

# The hand-written loops that `regroup bench overhead` compares with.
loop_lib = static_library('regroup-loop', 'baseline/loop.cpp', include_directories: private_headers)
privately = {'install': true, 'install_dir': private_dir, 'install_rpath': '$ORIGIN/..'}
bench_programs = [
  executable(
    'regroup-baseline',
    ['baseline/main.cpp', 'baseline/mpi.cpp', 'baseline/network.cpp', 'baseline/served.cpp']
    + (with_cuda ? ['baseline/gpu.cpp'] : []),
    cpp_args: cuda_flag,
    link_with: [image_lib, loop_lib],
    dependencies: [caf_network, regroup_dep, worker_dep, dl],
    kwargs: privately,
  ),
  executable(
    'regroup-bench-client',
    'bench/client_main.cpp',
    link_with: loop_lib,
    include_directories: private_headers,
    dependencies: [regroup_dep, fmt],
    kwargs: privately,
  ),
]

# The reference and trials behind `regroup check`, which the tests use too.
check_lib = static_library(
  'regroup-check',
  'check/compute_trial.cpp',
  'check/plan.cpp',
  'check/reference.cpp',
  'check/stream_trial.cpp',
  'check/trial.cpp',
  'code/own_code.cpp',
  link_with: image_lib,
  include_directories: private_headers,
  dependencies: [regroup_dep, fmt],
)

# The model behind `regroup chaos`, which the simulator uses too.
model_lib = static_library(
  'regroup-model',
  'chaos/action.cpp',
  'chaos/model.cpp',
  dependencies: runtime_dep,
)

# Its header may call OpenSSL, which its pkg-config file does not link.
httplib = [dependency('cpp-httplib', include_type: 'system'), dependency('libcrypto')]

regroup_exe = executable(
  'regroup',
  # Only these include CAF. Side by side, they fall into one batch of a unity build.
  'bench/driver.cpp',
  'chaos/chaos.cpp',
  'chaos/client.cpp',
  'command/running_world.cpp',
  'command/training.cpp',

  'bench/baseline.cpp',
  'bench/compute.cpp',
  'bench/measurements.cpp',
  'bench/overhead.cpp',
  'bench/recovery.cpp',
  'bench/remote.cpp',
  'bench/served.cpp',
  'bench/sweep.cpp',
  'bench/turns.cpp',
  'bench/workload.cpp',
  'chaos/census.cpp',
  'chaos/name_user.cpp',
  'chaos/plan.cpp',
  'chaos/verdict.cpp',
  'chaos/victims.cpp',
  'command/allreduce.cpp',
  'command/check.cpp',
  'command/demo.cpp',
  'command/doctor.cpp',
  'command/exact_sum.cpp',
  'command/main.cpp',
  'command/matched_inputs.cpp',
  'command/node.cpp',
  'command/probes.cpp',
  'command/reducer.cpp',
  'command/serve.cpp',
  'command/status.cpp',
  'command/weights.cpp',
  cpp_pch: 'pch/command.hpp',
  link_with: [check_lib, model_lib, storage_lib],
  link_depends: tasks_so,
  include_directories: private_headers,
  dependencies: [regroup_testing_dep, fmt, httplib, json, dependency('CLI11', include_type: 'system')],
  install: true,
  install_rpath: '$ORIGIN' / to_prefix['bindir'] / get_option('libdir'),
)
