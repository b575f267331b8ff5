examples = []
foreach name : ['client_actor']
  examples += executable('example-' + name, name + '.cpp', dependencies: regroup_dep)
endforeach
