# The library's own cuda backend, on the mock runtime.
fixture_deps = [support_dep, vram_internal_dep, mock_dep]
fixture_dep = declare_dependency(
  link_with: static_library('fixture', 'fixture.c', 'api_sequence.c', dependencies: fixture_deps),
  dependencies: fixture_deps,
)

foreach name : ['call_counts', 'capture', 'debug', 'devices', 'implicit_order', 'independence', 'per_thread', 'synchronous', 'reset', 'scenarios', 'streams']
  test('cuda-' + name, executable('test_' + name, 'test_@0@.c'.format(name), dependencies: fixture_dep),
    env: test_env, timeout: 300, suite: 'cuda')
endforeach

test('cuda-races', executable('test_races', 'test_races.c', dependencies: fixture_dep),
  env: test_env, timeout: 300, suite: ['cuda', 'threads'])

test('cuda-process', executable('test_process', 'test_process.c', dependencies: fixture_dep),
  env: test_env + {'VRAM_TEST_LIBRARY': vram_mock.full_path()}, depends: vram_mock, timeout: 300, suite: 'cuda')

test('cuda-untracked', executable('test_untracked', 'test_untracked.c', dependencies: fixture_dep),
  env: test_env, depends: mock_driver, suite: 'cuda')

test('cuda-machines', executable('test_machines', 'test_machines.c', dependencies: fixture_dep),
  env: test_env, depends: mock_driver, suite: 'cuda')

if add_languages('cpp', native: false, required: false)
  test('cuda-static_destructors', executable('static_destructors', 'static_destructors.cc', dependencies: vram_mock_dep),
    env: test_env, timeout: 300, suite: 'cuda')
endif

if have_tool
  test('cuda-out_of_memory', executable('test_out_of_memory', 'test_out_of_memory.c', dependencies: fixture_dep),
    env: test_env + {'VRAM_TEST_TOOL': vram_tool.full_path()}, depends: vram_tool, timeout: 300, suite: 'cuda')
endif

test_random = executable('test_random', 'test_random.c', dependencies: fixture_dep)
test('cuda-random', test_random, env: test_env, timeout: 300, suite: ['cuda', 'threads'])
test('cuda-random_million', test_random,
  env: test_env + {'VRAM_TEST_SEED': '2', 'VRAM_TEST_OPERATIONS': '1100000'}, timeout: 600, suite: 'heavy')

host_fault_args = []
foreach function : ['malloc', 'calloc', 'realloc', 'aligned_alloc', 'strdup', 'strndup', 'free']
  host_fault_args += '-Wl,--wrap=' + function
endforeach
test_faults = executable('test_faults', 'test_faults.c', 'host_faults.c',
  link_args: host_fault_args, dependencies: fixture_dep)
test('cuda-faults', test_faults, env: test_env, timeout: 600, suite: 'cuda')
test('cuda-faults_long', test_faults, args: 'long',
  env: test_env + {'CK_DEFAULT_TIMEOUT': '600'}, timeout: 1200, suite: 'heavy')
