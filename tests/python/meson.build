# The Python module and `vram run` on Python, with no framework. tests/frameworks has the rest.
test('python-module', python, args: files('test_module.py'), env: programs_env, timeout: 300, suite: ['python', 'heavy'],
  depends: installed_targets)
if is_variable('vram_preload')
  test('python-run', python, args: files('test_run.py'), env: programs_env, timeout: 300, suite: ['python', 'heavy'],
    depends: [installed_targets, mock_driver, mesh])
endif
