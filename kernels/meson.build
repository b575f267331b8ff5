kernels_dep = declare_dependency(include_directories: include_directories('include'))
