# Gloo has no pkg-config file.
project('gloo', 'cpp')

gloo_dep = meson.get_compiler('cpp').find_library('gloo', has_headers: 'gloo/config.h')
