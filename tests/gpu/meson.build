# So that a fault in a check is not first found on someone's GPU. The pack takes every *_checks.c.
gpu_check_on_mock = executable('gpu-check-on-mock',
  'main.c',
  'check.c',
  'kernels_mock.c',
  'kinds_checks.c',
  'pool_checks.c',
  'wrapper_checks.c',
  'safety_checks.c',
  'stream_checks.c',
  dependencies: vram_mock_dep,
)
test('gpu-check-on-mock', gpu_check_on_mock,
  env: test_env + {'MOCK_GPUS': '2x4G'}, timeout: 300, suite: 'cuda')

if have_tool
  test('gpu-check', python, args: files('test_pack.py'), env: programs_env, timeout: 900, suite: 'heavy',
    depends: [installed_targets, gpu_check_on_mock, mock_tool, print_programs])
endif

# The pack compiles it itself. The target is for the compiler's warnings and for clang-tidy.
static_library('speed', 'speed.c', include_directories: public_includes, dependencies: cuda_headers_dep)
