foreach name : ['changing_sizes', 'generated_traces', 'host_memory', 'real_traces']
  program = executable('test_' + name, 'test_' + name + '.c', 'footprint.c', dependencies: [workload_dep, cudart_dep])
  test(name, program, env: test_env, suite: 'footprint', timeout: 300)
endforeach
