kernels_dep = declare_dependency(include_directories: include_directories('include'))

# Neither compiler may fuse a multiplication with an addition: both must give the same bits.
highway = dependency('libhwy', include_type: 'system')
cpu_kernels_dep = declare_dependency(
  link_with: static_library(
    'regroup-cpu-kernels',
    'cpu_segments.cpp',
    cpp_args: '-ffp-contract=off',
    include_directories: private_headers,
    dependencies: [kernels_dep, highway],
  ),
  dependencies: highway,
)

if with_cuda
  # Not Meson's own `cuda` language, which misses changes to headers.
  gpu_fatbin = custom_target(
    input: 'gpu_segments.cu',
    output: 'gpu_segments.fatbin',
    depfile: 'gpu_segments.d',
    command: [
      nccl_project.get_variable('nvcc'),
      ['-fatbin', '-std=c++20', '--expt-relaxed-constexpr', '--fmad=false'],
      ['-Xfatbin', '-compress-all'],
      get_option('werror') ? ['--Werror', 'all-warnings'] : [],
      ['-gencode', 'arch=compute_75,code=compute_75'],
      ['-gencode', 'arch=compute_80,code=sm_80'],
      ['-gencode', 'arch=compute_90,code=[sm_90,compute_90]'],
      ['-I', meson.project_source_root(), '-I', meson.current_source_dir() / 'include'],
      ['-MD', '-MF', '@DEPFILE@', '-o', '@OUTPUT@', '@INPUT@'],
    ],
  )
  gpu_image = custom_target(
    input: gpu_fatbin,
    output: 'gpu_image.cpp',
    capture: true,
    command: [
      nccl_project.get_variable('bin2c'),
      ['--type', 'longlong', '--padd', '0', '--name', 'regroup_gpu_image', '@INPUT@'],
    ],
  )
endif
