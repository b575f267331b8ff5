project(
  'regroup',
  'cpp',
  version: '0.1.0',
  meson_version: '>=0.61',
  default_options: ['cpp_std=c++20', 'buildtype=release', 'warning_level=2'],
)

cpp = meson.get_compiler('cpp')
add_project_arguments(
  ['-Wconversion', '-Wshadow', '-Wnon-virtual-dtor', '-Wpedantic'],
  language: 'cpp',
)
# Otherwise position-independent code inlines no call, even within one file.
add_project_arguments('-fno-semantic-interposition', language: 'cpp')

threads = dependency('threads')
fmt = dependency('fmt', include_type: 'system')
json = dependency('nlohmann_json', include_type: 'system')
caf = subproject('caf').get_variable('caf_dep')
gloo = subproject('gloo').get_variable('gloo_dep')
nccl_project = subproject('nccl', required: get_option('cuda'))
with_cuda = nccl_project.found()

# Private headers are included by their path from here, public ones as <regroup/...>.
private_headers = include_directories('.')

subdir('kernels')
subdir('runtime')
subdir('actors')
subdir('tools')
subdir('examples')
if get_option('tests')
  subdir('tests')
endif

summary('CUDA and NCCL', with_cuda, bool_yn: true)
