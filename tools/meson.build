worker_exe = executable('regroup-worker', 'worker/main.cpp', dependencies: worker_dep)

json = dependency('nlohmann_json', include_type: 'system')

regroup_exe = executable(
  'regroup',
  'command/allreduce.cpp',
  'command/demo.cpp',
  'command/doctor.cpp',
  'command/files.cpp',
  'command/main.cpp',
  'command/running_world.cpp',
  'command/safetensors.cpp',
  'command/toy_model.cpp',
  'command/training.cpp',
  include_directories: private_headers,
  dependencies: [regroup_dep, fmt, json, dependency('CLI11', include_type: 'system')],
)
