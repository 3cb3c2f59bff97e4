differential_dep = declare_dependency(
  link_whole: static_library('differential', 'program.c', 'steps.c', 'on_mock.c', dependencies: mock_dep),
  dependencies: [wrap_only_dep, vram_internal_dep, mock_dep],
)

test_differential = executable('test_differential', 'test_differential.c', 'environment.c',
  link_with: shared_library('prebuilt', 'library.c', dependencies: mock_dep),
  dependencies: [differential_dep, support_dep])
long_env = {'VRAM_TEST_SEED': '1000', 'VRAM_TEST_PROGRAMS': '400', 'CK_DEFAULT_TIMEOUT': '900'}
test('differential', test_differential, env: test_env, timeout: 300, suite: 'porting')
test('differential_long', test_differential, env: test_env + long_env, timeout: 1800, suite: ['porting', 'heavy'])

if is_variable('vram_preload')
  preloaded_env = test_env + {
    'LD_PRELOAD': ':'.join(vram_preload.full_path(), runtime_over_driver.full_path()),
    'ASAN_OPTIONS': 'verify_asan_link_order=0',
  }
  preloaded_depends = [vram_preload, runtime_over_driver, mock_driver]
  test('differential_preloaded', test_differential, args: 'preloaded', env: preloaded_env, depends: preloaded_depends,
    timeout: 300, suite: 'preload')
  test('differential_preloaded_long', test_differential, args: 'preloaded', env: preloaded_env + long_env,
    depends: preloaded_depends, timeout: 1800, suite: ['preload', 'heavy'])
endif

# The GPU check carries what this prints.
print_programs = executable('print', 'print.c', dependencies: differential_dep)
