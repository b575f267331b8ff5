examples = []
foreach name : ['client_actor', 'collectives', 'mlp']
  examples += executable('example-' + name, name + '.cpp', dependencies: regroup_dep)
endforeach
examples += executable('example-training', 'training.cpp', dependencies: regroup_testing_dep)

# A task library needs only <regroup/task.h>, and what it calls.
libraries = {'training': []}
if with_cuda and nccl_project.get_variable('cublas_dep').found()
  libraries += {'mlp': [nccl_project.get_variable('nccl_dep'), nccl_project.get_variable('cublas_dep')]}
endif
foreach name, uses : libraries
  examples += shared_module(
    'example-@0@-tasks'.format(name),
    name + '_tasks.cpp',
    name_prefix: '',
    dependencies: [runtime_headers, uses],
  )
endforeach
