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
  # Public headers raise the visibility of what they declare.
  ['-fvisibility=hidden', '-fvisibility-inlines-hidden'],
  # Otherwise position-independent code inlines no call, even within one file.
  '-fno-semantic-interposition',
  '-DREGROUP_VERSION="@0@"'.format(meson.project_version()),
  language: 'cpp',
)

# In a unity build GCC takes each source for a header, whose unnamed namespaces it distrusts.
if get_option('unity') != 'off' and cpp.get_id() == 'gcc'
  add_project_arguments('-Wno-subobject-linkage', language: 'cpp')
endif

threads = dependency('threads')
dl = cpp.find_library('dl', required: false)
fmt = dependency('fmt', include_type: 'system')
json = dependency('nlohmann_json', include_type: 'system')
caf_project = subproject('caf', default_options: 'caf_prefix=' + get_option('caf_prefix'))
caf = caf_project.get_variable('caf_dep')
caf_network = [caf_project.get_variable('caf_network_dep'), dependency('openssl', version: '>=3')]
gloo = subproject('gloo').get_variable('gloo_dep')
nccl_project = subproject('nccl', required: get_option('cuda'))
with_cuda = nccl_project.found()

# Private headers are included by their path from here, public ones as <regroup/...>.
private_headers = include_directories('.')
# The library looks for its worker here, or else in ../tools.
private_dir = get_option('libdir') / 'regroup'

# All that is installed finds the rest by a relative path, so that the whole can be moved.
to_prefix = {}
foreach kind : ['bindir', 'libdir']
  steps = []
  foreach _ : get_option(kind).split('/')
    steps += '..'
  endforeach
  to_prefix += {kind: '/'.join(steps)}
endforeach

subdir('kernels')
subdir('runtime')
subdir('actors')
subdir('tools')
subdir('packaging')
if get_option('python') != ''
  subdir('python')
endif
if get_option('tests') and not meson.is_subproject()
  # For code whose own speed does not matter.
  quick = {'override_options': ['optimization=0']}
  subdir('examples')
  subdir('tests')
endif

summary('CUDA and NCCL', with_cuda, bool_yn: true)
