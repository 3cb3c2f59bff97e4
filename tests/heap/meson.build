test('heap', executable('test_heap', 'test_heap.c', dependencies: [support_dep, vram_internal_dep, cudart_dep]),
  env: test_env, suite: 'heap', timeout: 300)
