worker_exe = executable('regroup-worker', 'worker/main.cpp', dependencies: worker_dep)

json = dependency('nlohmann_json', include_type: 'system')

# The reference and trials behind `regroup check`, which the tests use too.
check_lib = static_library(
  'regroup-check',
  'check/reference.cpp',
  'check/trial.cpp',
  include_directories: private_headers,
  dependencies: [regroup_dep, fmt],
)

regroup_exe = executable(
  'regroup',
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
  link_with: check_lib,
  include_directories: private_headers,
  dependencies: [regroup_dep, fmt, json, dependency('CLI11', include_type: 'system')],
)
