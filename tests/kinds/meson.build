# Virtual, pinned and managed memory, and graphs.
if not have_cuda
  subdir_done()
endif

foreach name : ['graphs', 'random', 'shared', 'virtual']
  test('kinds-' + name, executable('test_' + name, 'test_@0@.c'.format(name), dependencies: fixture_dep),
    env: test_env, timeout: 300, suite: name == 'random' ? ['kinds', 'threads'] : 'kinds')
endforeach

# The same trials as cuda-faults, on another tour.
kinds_faults = executable('test_faults', 'tour.c', '../cuda/test_faults.c', '../cuda/host_faults.c',
  link_args: host_fault_args, dependencies: fixture_dep)
test('kinds-faults', kinds_faults, env: test_env + {'VRAM_TEST_STRIDE': '5'}, timeout: 600, suite: 'kinds')
test('kinds-faults_long', kinds_faults, args: 'long',
  env: test_env + {'CK_DEFAULT_TIMEOUT': '600', 'VRAM_TEST_STRIDE': '3'}, timeout: 1200, suite: 'heavy')
