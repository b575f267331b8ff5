# Finds the headers of the CUDA Toolkit and of NCCL. Nothing is linked: workers load the libraries
# when they need them, so a build with CUDA also runs where there is no driver.
project('nccl', 'cpp')

fs = import('fs')
cpp = meson.get_compiler('cpp')

nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc')
toolkit = fs.parent(fs.parent(nvcc.full_path()))

bin2c = find_program(toolkit / 'bin' / 'bin2c')

flags = []
if toolkit != '/usr'
  flags += '-isystem' + toolkit / 'include'
endif
cpp.has_header_symbol('cuda.h', 'cuFuncGetParamInfo', args: flags, required: true)
cpp.has_header('nvrtc.h', args: flags, required: true)
cpp.has_header_symbol('nccl.h', 'ncclFloat8e4m3', args: flags, required: true)

nccl_dep = declare_dependency(
  compile_args: flags + ['-DREGROUP_CUDA_ROOT="@0@"'.format(toolkit)],
  dependencies: cpp.find_library('dl', required: false),
)

# For the examples only.
cudart_dep = cpp.find_library('cudart_static', dirs: toolkit / 'lib64', required: false)
cublas_dep = cpp.find_library('cublas', dirs: toolkit / 'lib64', required: false)
