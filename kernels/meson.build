kernels_dep = declare_dependency(include_directories: include_directories('include'))

if with_cuda
  # Not Meson's own `cuda` language, which misses changes to headers.
  scale_fatbin = custom_target(
    input: 'scale.cu',
    output: 'scale.fatbin',
    depfile: 'scale.d',
    command: [
      nccl_project.get_variable('nvcc'),
      ['-fatbin', '-std=c++20', '--expt-relaxed-constexpr'],
      get_option('werror') ? ['--Werror', 'all-warnings'] : [],
      ['-gencode', 'arch=compute_75,code=compute_75'],
      ['-gencode', 'arch=compute_80,code=sm_80'],
      ['-gencode', 'arch=compute_90,code=sm_90'],
      ['-I', meson.project_source_root(), '-I', meson.current_source_dir() / 'include'],
      ['-MD', '-MF', '@DEPFILE@', '-o', '@OUTPUT@', '@INPUT@'],
    ],
  )
  scale_image = custom_target(
    input: scale_fatbin,
    output: 'scale_image.cpp',
    capture: true,
    command: [
      nccl_project.get_variable('bin2c'),
      ['--type', 'longlong', '--padd', '0', '--name', 'regroup_scale_image', '@INPUT@'],
    ],
  )
endif
