# Stands for what users wrote against release 0.1.0, and is built against an installed regroup.
# Nothing in this folder is ever edited: if it fails, the library has broken its promise.
project('compat', 'cpp', default_options: ['cpp_std=c++20', 'buildtype=plain'])

regroup_dep = dependency('regroup')
regroup_testing_dep = dependency('regroup-testing')
httplib = dependency('cpp-httplib')
nccl_project = subproject('nccl', required: false)
with_cuda = nccl_project.found()
quick = {}

# Task libraries are not rebuilt for a new release, so these see only that release's header.
runtime_headers = declare_dependency(include_directories: 'tasks')

subdir('examples')
shared_module('tasks', 'tasks/tasks.cpp', name_prefix: '', dependencies: runtime_headers)
executable('stored', 'stored.cpp', dependencies: regroup_testing_dep)
