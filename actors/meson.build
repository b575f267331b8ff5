public_headers = declare_dependency(
  include_directories: include_directories('include'),
  dependencies: [runtime_headers, caf],
)

regroup_lib = static_library(
  'regroup',
  'barrier.cpp',
  'bindings.cpp',
  'client.cpp',
  'context.cpp',
  'crew.cpp',
  'device.cpp',
  'error.cpp',
  'front_desk.cpp',
  'front_desk_code.cpp',
  'loaded_code.cpp',
  'machine_info.cpp',
  'newsroom.cpp',
  'operands.cpp',
  'step_reader.cpp',
  'values.cpp',
  'world.cpp',
  cpp_pch: '../tools/pch/actors.hpp',
  dependencies: [json, public_headers, runtime_dep],
)

# All that a program needs to embed regroup. It shows no private header.
regroup_dep = declare_dependency(link_with: regroup_lib, dependencies: public_headers)

testing_lib = static_library(
  'regroup-testing',
  'testing/harness.cpp',
  'testing/plan.cpp',
  'testing/random_plan.cpp',
  dependencies: [json, runtime_dep],
  include_directories: include_directories('include'),
)

# For a program's tests, on top of that.
regroup_testing_dep = declare_dependency(link_with: testing_lib, dependencies: regroup_dep)
