examples = []
foreach name : ['client_actor', 'collectives']
  examples += executable('example-' + name, name + '.cpp', dependencies: regroup_dep)
endforeach
