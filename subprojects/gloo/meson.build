# Gloo has no pkg-config file, and leaves one of its headers out of its installation.
project('gloo', 'cpp')

cpp = meson.get_compiler('cpp')
stand_in = include_directories('include', is_system: true)
gloo_dep = declare_dependency(
  dependencies: cpp.find_library('gloo', has_headers: 'gloo/config.h'),
  include_directories: cpp.has_header('gloo/common/memory.h') ? [] : stand_in,
)
