examples = []
foreach name, uses : {
  'client_actor': regroup_dep,
  'collectives': regroup_dep,
  'decode': regroup_dep,
  'http_service': [regroup_dep, httplib],
  'mlp': regroup_dep,
  'training': regroup_testing_dep,
}
  examples += executable('example-' + name, name + '.cpp', dependencies: uses, kwargs: quick)
endforeach
examples += executable('example-first', 'consumer/main.cpp', dependencies: regroup_dep, kwargs: quick)
static_library(
  'example-snippets',
  'snippets.cpp',
  dependencies: regroup_testing_dep,
  kwargs: quick,
)

# A task library needs only <regroup/task.h> or <regroup/task.hpp>, and what it calls.
libraries = {'training': []}
if with_cuda and nccl_project.get_variable('cublas_dep').found()
  cublas = [nccl_project.get_variable('nccl_dep'), nccl_project.get_variable('cublas_dep')]
  libraries += {'mlp': cublas}
  examples += executable(
    'example-buckets',
    'buckets.cpp',
    dependencies: [regroup_dep, cublas, nccl_project.get_variable('cudart_dep')],
    kwargs: quick,
  )
endif
foreach name, uses : libraries
  examples += shared_module(
    'example-@0@-tasks'.format(name),
    name + '_tasks.cpp',
    name_prefix: '',
    dependencies: [runtime_headers, uses],
  )
endforeach
