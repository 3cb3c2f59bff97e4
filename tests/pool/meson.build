foreach name, suites : {'growth_policy': ['pool'], 'lock': ['pool', 'threads'], 'scale': ['pool'],
                        'modes': ['pool'], 'reuse': ['pool'], 'model': ['pool', 'threads']}
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: [support_dep, vram_internal_dep, cudart_dep, cc.find_library('m')]),
    env: test_env, suite: suites, timeout: 300)
endforeach
