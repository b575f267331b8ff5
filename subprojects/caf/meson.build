# CAF has no pkg-config file.
project('caf', 'cpp')

fs = import('fs')
prefix = get_option('caf_prefix')
compile_args = []
link_args = []
folders = []
if prefix != ''
  foreach name : [get_option('libdir'), 'lib', 'lib64']
    folders += fs.exists(prefix / name / 'libcaf_core.so') ? prefix / name : []
  endforeach
  if folders == [] or not fs.exists(prefix / 'include/caf/config.hpp')
    error('caf_prefix is @0@, which has no include/caf or no lib/libcaf_core.so'.format(prefix))
  endif
  compile_args = ['-isystem' + prefix / 'include']
  link_args = ['-L' + folders[0], '-Wl,-rpath,' + folders[0]]
endif

caf_dep = declare_dependency(
  compile_args: compile_args,
  link_args: link_args,
  dependencies: [
    meson.get_compiler('cpp').find_library('caf_core', dirs: folders),
    dependency('threads'),
  ],
)

caf_network_dep = declare_dependency(
  dependencies: [
    meson.get_compiler('cpp').find_library('caf_openssl', dirs: folders),
    meson.get_compiler('cpp').find_library('caf_io', dirs: folders),
    caf_dep,
  ],
)
