test('growth-detector', cli_python, args: [files('test_detector.py'), vram_tool], env: cli_env, suite: 'cli', timeout: 300)
