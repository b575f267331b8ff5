# What a consumer gets: as a subproject, through pkg-config, and through CMake.

# As a source of the consumer's, this has the worker built whenever the consumer is.
with_worker = custom_target(
  output: 'regroup-worker-built.h',
  command: ['touch', '@OUTPUT@'],
  depends: [worker_exe, worker_so],
)
foreach name, offered : {'regroup': regroup_dep, 'regroup-testing': regroup_testing_dep}
  meson.override_dependency(name, declare_dependency(sources: with_worker, dependencies: offered))
endforeach

foreach folder : ['actors', 'kernels', 'runtime']
  install_subdir('..' / folder / 'include/regroup', install_dir: get_option('includedir'))
endforeach

facts = {
  'version': meson.project_version(),
  'libdir': get_option('libdir'),
  'includedir': get_option('includedir'),
  'to_prefix': to_prefix['libdir'],
  'caf_cflags': ' '.join(caf_project.get_variable('compile_args')),
  'caf_libs': ' '.join(caf_project.get_variable('link_args') + ['-lcaf_core']),
  # Outside the loader's own folders, a consumer must remember where the library is.
  'rpath': get_option('prefix') == '/usr' ? '' : '-Wl,-rpath,${libdir}',
}
foreach file, folder : {
  'regroup.pc': 'pkgconfig',
  'regroup-testing.pc': 'pkgconfig',
  'regroup-config.cmake': 'cmake/regroup',
  'regroup-config-version.cmake': 'cmake/regroup',
}
  configure_file(
    input: file + '.in',
    output: file,
    configuration: facts,
    install_dir: get_option('libdir') / folder,
  )
endforeach
