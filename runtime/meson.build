runtime_headers = declare_dependency(
  include_directories: include_directories('include'),
  dependencies: kernels_dep,
)

subdir('ledger')

# This and the service's library load neither CUDA nor Gloo.
runtime_lib = static_library(
  'regroup-runtime',
  'base/available_memory.cpp',
  'base/descriptor.cpp',
  'base/fault.cpp',
  'base/limits.cpp',
  'base/names.cpp',
  'base/network.cpp',
  'base/os.cpp',
  'base/public_names.cpp',
  'base/side_thread.cpp',
  'base/text.cpp',
  'link/endpoint.cpp',
  'link/module_file.cpp',
  'link/ring.cpp',
  'link/routine.cpp',
  ledger_sources,
  'pool/arena_keeper.cpp',
  'pool/gpu_choice.cpp',
  'pool/injector.cpp',
  'pool/local_workers.cpp',
  'pool/local_workers_actors.cpp',
  'pool/local_workers_code.cpp',
  'pool/local_workers_memory.cpp',
  'pool/memory_mapper.cpp',
  'pool/placement.cpp',
  'pool/probe.cpp',
  'pool/worker_host.cpp',
  'pool/worker_needs.cpp',
  'pool/process/child_process.cpp',
  'pool/process/process_link.cpp',
  'pool/process/process_stat.cpp',
  'pool/process/spawn.cpp',
  'pool/process/worker_files.cpp',
  'pool/process/worker_output.cpp',
  'pool/process/worker_process.cpp',
  'pool/process/worker_template.cpp',
  'pool/process/worker_thread.cpp',
  'pool/remote/batch.cpp',
  'pool/remote/relay.cpp',
  'pool/remote/remote_rank.cpp',
  'pool/remote/remote_workers.cpp',
  'pool/remote/transfer_queue.cpp',
  cpp_pch: '../tools/pch/standard.hpp',
  include_directories: private_headers,
  dependencies: [runtime_headers, dl, fmt, threads],
)

runtime_dep = declare_dependency(
  link_with: runtime_lib,
  include_directories: private_headers,
  dependencies: [runtime_headers, dl, fmt, threads],
)

cpp.has_header('dlpack/dlpack.h', required: true)
prometheus = dependency('prometheus-cpp-core', include_type: 'system')

storage_lib = static_library(
  'regroup-storage',
  'storage/checkpoint.cpp',
  'storage/files.cpp',
  'storage/json_stream.cpp',
  'storage/output_folder.cpp',
  'storage/safetensors.cpp',
  include_directories: private_headers,
  dependencies: [runtime_headers, fmt, json],
)

service_lib = static_library(
  'regroup-service',
  'service/actor_table.cpp',
  'service/bindings.cpp',
  'service/checkpoints/job_table.cpp',
  'service/checkpoints/loading.cpp',
  'service/checkpoints/plans.cpp',
  'service/checkpoints/saving.cpp',
  'service/compute_reader.cpp',
  'service/dlpack.cpp',
  'service/event_publisher.cpp',
  'service/flight_formats.cpp',
  'service/lease_table.cpp',
  'service/leased_buffer.cpp',
  'service/loaded_code.cpp',
  'service/metric_families.cpp',
  'service/module_registry.cpp',
  'service/name_table.cpp',
  'service/parameters.cpp',
  'service/request_broker.cpp',
  'service/requests.cpp',
  'service/sequence_recorder.cpp',
  'service/sequence_store.cpp',
  'service/statistics.cpp',
  'service/stored_program.cpp',
  'service/values.cpp',
  dependencies: [runtime_dep, json, prometheus],
)

# This finds the worker from where its own code is, so only the shared library may have a copy.
inspect_source = files('service/inspect.cpp')

worker_sources = files(
  'worker/actors/actor_loader.cpp',
  'worker/actors/python_actor.cpp',
  'worker/arena_table.cpp',
  'worker/binding.cpp',
  'worker/comm_thread.cpp',
  'worker/direct_engine.cpp',
  'worker/interpreter.cpp',
  'worker/library_copy.cpp',
  'worker/loaded_copy.cpp',
  'worker/modules.cpp',
  'worker/own_process.cpp',
  'worker/port.cpp',
  'worker/stored_sequence.cpp',
  'worker/task_library.cpp',
  'worker/thread_processor.cpp',
  'worker/worker.cpp',
  'worker/faults/fault_trigger.cpp',
  'worker/faults/faulty_backend.cpp',
  'worker/faults/faulty_engine.cpp',
  'worker/faults/faulty_processor.cpp',
  'worker/host/gloo_collectives.cpp',
  'worker/host/gloo_communicator.cpp',
  'worker/host/gloo_engine.cpp',
  'worker/host/host_actor_device.cpp',
  'worker/host/host_backend.cpp',
)
worker_deps = [runtime_dep, cpu_kernels_dep, gloo]
if with_cuda
  worker_sources += files(
    'worker/cuda/api.cpp',
    'worker/cuda/bad_kernels.cpp',
    'worker/cuda/compiler.cpp',
    'worker/cuda/cuda.cpp',
    'worker/cuda/cuda_actor_device.cpp',
    'worker/cuda/cuda_backend.cpp',
    'worker/cuda/cuda_memory.cpp',
    'worker/cuda/cuda_processor.cpp',
    'worker/cuda/gpu_module.cpp',
    'worker/cuda/graph_cache.cpp',
    'worker/cuda/inspection.cpp',
    'worker/cuda/launcher.cpp',
    'worker/cuda/nccl_collectives.cpp',
    'worker/cuda/nccl_communicator.cpp',
    'worker/cuda/nccl_engine.cpp',
    'worker/cuda/profiled_range.cpp',
    'worker/cuda/resident_kernel.cpp',
    'worker/cuda/service_gpus.cpp',
    'worker/cuda/stream.cpp',
  )
  worker_sources += gpu_images
  worker_deps += nccl_project.get_variable('nccl_dep')
  # Not linked, but compiled and linted, so that the build without CUDA does not rot.
  static_library('regroup-no-cuda', 'worker/cuda/no_cuda.cpp', dependencies: runtime_dep)
else
  worker_sources += files('worker/cuda/no_cuda.cpp')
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
