kernels_dep = declare_dependency(include_directories: include_directories('include'))

# Neither compiler may fuse a multiplication with an addition: both must give the same bits.
highway = dependency('libhwy', include_type: 'system')
cpu_kernels_dep = declare_dependency(
  link_with: static_library(
    'regroup-cpu-kernels',
    'cpu_conversion.cpp',
    'cpu_segments.cpp',
    cpp_args: '-ffp-contract=off',
    include_directories: private_headers,
    dependencies: [kernels_dep, highway],
  ),
  dependencies: highway,
)

# Not Meson's own `cuda` language, which misses changes to headers.
gpu_image_kinds = []
if with_cuda
  offered = run_command(nccl_project.get_variable('nvcc'), '--list-gpu-code', check: true).stdout()
  gpu_image_kinds = ['75', '80', '90']
  newest = ['compute_90', 'sm_90']
  foreach kind : ['100', '120']
    if 'sm_' + kind in offered.split()
      gpu_image_kinds += kind
      newest += 'sm_' + kind
    endif
  endforeach
  make_fatbin = [
    nccl_project.get_variable('nvcc'),
    ['-fatbin', '-std=c++20', '--expt-relaxed-constexpr', '--fmad=false'],
    ['-Xfatbin', '-compress-all'],
    get_option('werror') ? ['--Werror', 'all-warnings'] : [],
    ['-gencode', 'arch=compute_75,code=[compute_75,sm_75]'],
    ['-gencode', 'arch=compute_80,code=sm_80'],
    # The kernels use nothing newer, and nvcc's front end takes minutes for each later target.
    ['-gencode', 'arch=compute_90,code=[@0@]'.format(','.join(newest))],
    ['-I', meson.project_source_root(), '-I', meson.current_source_dir() / 'include'],
    ['-MD', '-MF', '@DEPFILE@', '-o', '@OUTPUT@', '@INPUT@'],
  ]
  # The array's name follows.
  embed = [nccl_project.get_variable('bin2c'), '@INPUT@', '-t', 'longlong', '-p', '0', '-n']
endif

gpu_images = []
foreach name : with_cuda ? ['conversion', 'resident', 'segments'] : []
  gpu_images += custom_target(
    input: custom_target(
      input: 'gpu_@0@.cu'.format(name),
      output: name + '.fatbin',
      depfile: name + '.d',
      command: make_fatbin,
    ),
    output: name + '_image.cpp',
    capture: true,
    command: [embed, 'regroup_@0@_image'.format(name)],
  )
endforeach
