# The Python package. Its libraries and programs lie under _native as they do in the build folder, so
# the paths by which they find each other hold there too.

# With `self`, the interpreter is the one that the native file names, as meson-python's does.
interpreter = get_option('python') == 'self' ? [] : [get_option('python')]
python = import('python').find_installation(interpreter, modules: 'nanobind')
nanobind_folder = run_command(
  python, '-c', 'import nanobind; print(nanobind.__path__[0], end="")', check: true,
).stdout()
nanobind = declare_dependency(
  compile_args: [
    '-isystem' + nanobind_folder / 'include',
    '-isystem' + nanobind_folder / 'ext/robin_map/include',
    '-isystem' + nanobind_folder / 'src',
    '-DNDEBUG',
  ],
  dependencies: python.dependency(include_type: 'system'),
)
nanobind_lib = static_library(
  'nanobind',
  configure_file(output: 'nanobind.cpp', command: ['echo', '#include <nb_combined.cpp>'], capture: true),
  cpp_args: '-fno-strict-aliasing',
  dependencies: nanobind,
  override_options: ['optimization=1'],
)

core = python.extension_module(
  '_core',
  'src/handles.cpp',
  'src/harness.cpp',
  'src/replies.cpp',
  'src/requests.cpp',
  'src/worker.cpp',
  'src/world.cpp',
  link_with: nanobind_lib,
  include_directories: private_headers,
  dependencies: [python.dependency(include_type: 'system'), nanobind, regroup_testing_dep, dl],
  build_rpath: '$ORIGIN/_native/actors',
  override_options: ['optimization=1'],
)

package = custom_target(
  output: 'regroup',
  command: [
    python,
    files('assemble.py'),
    '@OUTPUT@',
    core,
    [regroup_lib, testing_lib, regroup_exe, worker_exe, worker_so, tasks_so, bench_programs],
  ],
  build_always_stale: true,
  build_by_default: true,
  install: get_option('python') == 'self',
  install_dir: python.get_install_dir(pure: false),
  install_tag: 'python-runtime',
)
