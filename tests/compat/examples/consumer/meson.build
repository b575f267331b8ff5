project('consumer', 'cpp', default_options: 'cpp_std=c++20')

# From pkg-config, or else from subprojects/regroup.wrap.
regroup = dependency('regroup')
executable('service', 'main.cpp', dependencies: regroup)

# Debian's Catch2 2 has no pkg-config file for its main function.
catch2 = dependency('catch2-with-main', required: false)
if not catch2.found()
  catch2 = meson.get_compiler('cpp').find_library('Catch2WithMain')
endif
executable('fault-test', 'fault_test.cpp', dependencies: [dependency('regroup-testing'), catch2])
