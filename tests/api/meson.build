through_dlopen = executable('through_dlopen', 'through_dlopen.c', dependencies: system_deps)
foreach name : ['requests', 'out_of_memory', 'devices', 'pointers', 'setters']
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: [support_dep, vram_dep]),
    env: test_env, suite: 'api', timeout: 300)
  test(name + '-dlopen', through_dlopen,
    args: shared_module('test_' + name, 'test_' + name + '.c', dependencies: [support_dep, vram_dep]),
    env: test_env, suite: 'api', timeout: 300)
endforeach

if add_languages('cpp', native: false, required: false)
  test('exceptions', executable('test_exceptions', 'test_exceptions.cc', dependencies: vram_dep), suite: 'api')
endif

test('small_stacks', executable('test_small_stacks', 'test_small_stacks.c', dependencies: [vram_dep, support_dep, system_deps]),
  env: test_env, suite: 'api')
