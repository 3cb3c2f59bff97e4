test('adapters', executable('test_adapters', 'test_adapters.c', dependencies: [support_dep, vram_mock_dep]),
  env: test_env, timeout: 120, suite: 'frameworks')

# For `tools/dev frameworks`, which the tests of Meson do not run: it downloads PyTorch.
shared_library('framework_calls', 'calls.c', dependencies: mock_dep)
shared_library('entry_points', 'entry_points.c', dependencies: [mock_dep, system_deps])
