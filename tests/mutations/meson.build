test('mutations-apply', find_program('run'), args: '--check', env: test_env, timeout: 60, suite: 'cuda')
