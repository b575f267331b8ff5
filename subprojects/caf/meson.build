# Debian and Ubuntu ship CAF without a pkg-config file.
project('caf', 'cpp')

caf_dep = declare_dependency(
  dependencies: [
    meson.get_compiler('cpp').find_library('caf_core', has_headers: 'caf/config.hpp'),
    dependency('threads'),
  ],
)
