command_tests = files(
  'allreduce_arithmetic_test.cpp',
  'allreduce_files_test.cpp',
  'allreduce_test.cpp',
  'bench_test.cpp',
  'chaos_test.cpp',
  'demo_test.cpp',
  'node_command_test.cpp',
  'serve_test.cpp',
  'service_test.cpp',
)
