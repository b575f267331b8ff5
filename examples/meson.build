examples = {}
foreach name : ['client_actor']
  examples += {name: executable('example-' + name, name + '.cpp', dependencies: regroup_dep)}
endforeach
