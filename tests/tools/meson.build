command_tests = files(
  'allreduce_test.cpp',
  'bench_test.cpp',
  'chaos_test.cpp',
  'demo_test.cpp',
  'node_command_test.cpp',
  'service_test.cpp',
)
