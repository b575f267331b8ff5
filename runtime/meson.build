runtime_headers = declare_dependency(
  include_directories: include_directories('include'),
  dependencies: kernels_dep,
)

subdir('ledger')

# What runs in the service. It loads neither CUDA nor Gloo.
runtime_lib = static_library(
  'regroup-runtime',
  'base/descriptor.cpp',
  'base/limits.cpp',
  'base/module_file.cpp',
  'base/names.cpp',
  'base/network.cpp',
  'base/os.cpp',
  'base/routine.cpp',
  'base/side_thread.cpp',
  'base/text.cpp',
  'arena_keeper.cpp',
  'dispatcher.cpp',
  'dispatcher_code.cpp',
  'dispatcher_memory.cpp',
  'faults/fault.cpp',
  'faults/injector.cpp',
  'gpu_choice.cpp',
  'host/available_memory.cpp',
  ledger_sources,
  'link/endpoint.cpp',
  'link/ring.cpp',
  'names.cpp',
  'placement.cpp',
  'process/child_process.cpp',
  'process/machine.cpp',
  'process/porter.cpp',
  'process/probe.cpp',
  'process/process_link.cpp',
  'process/spawn.cpp',
  'process/worker_files.cpp',
  'process/worker_output.cpp',
  'process/worker_process.cpp',
  'process/worker_thread.cpp',
  'worker_needs.cpp',
  cpp_pch: '../tools/pch/standard.hpp',
  include_directories: private_headers,
  dependencies: [runtime_headers, dl, fmt, threads],
)

runtime_dep = declare_dependency(
  link_with: runtime_lib,
  include_directories: private_headers,
  dependencies: [runtime_headers, dl, fmt, threads],
)

worker_sources = files(
  'faults/faulty_backend.cpp',
  'faults/faulty_engine.cpp',
  'faults/faulty_processor.cpp',
  'faults/saboteur.cpp',
  'host/gloo_collectives.cpp',
  'host/gloo_communicator.cpp',
  'host/gloo_engine.cpp',
  'host/host_backend.cpp',
  'worker/arena_table.cpp',
  'worker/comm_thread.cpp',
  'worker/direct_engine.cpp',
  'worker/interpreter.cpp',
  'worker/library_copy.cpp',
  'worker/loaded_copy.cpp',
  'worker/modules.cpp',
  'worker/own_process.cpp',
  'worker/port.cpp',
  'worker/task_library.cpp',
  'worker/thread_processor.cpp',
  'worker/worker.cpp',
)
worker_deps = [runtime_dep, cpu_kernels_dep, gloo]
if with_cuda
  worker_sources += files(
    'cuda/api.cpp',
    'cuda/bad_kernels.cpp',
    'cuda/compiler.cpp',
    'cuda/cuda.cpp',
    'cuda/cuda_backend.cpp',
    'cuda/cuda_memory.cpp',
    'cuda/cuda_processor.cpp',
    'cuda/gpu_module.cpp',
    'cuda/inspection.cpp',
    'cuda/launcher.cpp',
    'cuda/nccl_collectives.cpp',
    'cuda/nccl_communicator.cpp',
    'cuda/nccl_engine.cpp',
    'cuda/profiled_range.cpp',
    'cuda/service_gpus.cpp',
    'cuda/stream.cpp',
  )
  worker_sources += gpu_images
  worker_deps += nccl_project.get_variable('nccl_dep')
  # Not linked, but compiled and linted, so that the build without CUDA does not rot.
  static_library('regroup-no-cuda', 'cuda/no_cuda.cpp', dependencies: runtime_dep)
else
  worker_sources += files('cuda/no_cuda.cpp')
endif

# What runs in a worker.
worker_lib = static_library(
  'regroup-worker',
  worker_sources,
  cpp_args: '-DREGROUP_GPU_IMAGES=' + ','.join(gpu_image_kinds),
  cpp_pch: '../tools/pch/standard.hpp',
  dependencies: worker_deps,
)
worker_dep = declare_dependency(link_with: worker_lib, dependencies: worker_deps)
