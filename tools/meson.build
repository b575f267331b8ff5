worker_exe = executable('regroup-worker', 'worker/main.cpp', dependencies: worker_dep)

# The hand-written loops that `regroup bench overhead` compares with.
baseline_exe = executable(
  'regroup-baseline',
  ['baseline/main.cpp', 'baseline/mpi.cpp'] + (with_cuda ? ['baseline/gpu.cpp'] : []),
  cpp_args: with_cuda ? ['-DREGROUP_WITH_CUDA'] : [],
  dependencies: [worker_dep, cpp.find_library('dl', required: false)],
)


# The reference and trials behind `regroup check`, which the tests use too.
check_lib = static_library(
  'regroup-check',
  'check/reference.cpp',
  'check/trial.cpp',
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

regroup_exe = executable(
  'regroup',
  'bench/baseline.cpp',
  'bench/driver.cpp',
  'bench/measurements.cpp',
  'bench/overhead.cpp',
  'bench/recovery.cpp',
  'bench/sweep.cpp',
  'bench/workload.cpp',
  'chaos/census.cpp',
  'chaos/chaos.cpp',
  'chaos/client.cpp',
  'command/allreduce.cpp',
  'command/check.cpp',
  'command/demo.cpp',
  'command/doctor.cpp',
  'command/files.cpp',
  'command/main.cpp',
  'command/running_world.cpp',
  'command/safetensors.cpp',
  'command/toy_model.cpp',
  'command/training.cpp',
  cpp_pch: 'pch/command.hpp',
  link_with: [check_lib, model_lib],
  include_directories: private_headers,
  dependencies: [regroup_testing_dep, fmt, json, dependency('CLI11', include_type: 'system')],
)
