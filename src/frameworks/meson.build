vram_sources += files(
  'adapters.c',
  'caches.c',
  'cupy/allocator.c',
  'solvers.c',
  'torch/autograd.c',
  'torch/exceptions.c',
  'torch/graph_pools.c',
  'torch/hooks.c',
  'torch/imports.c',
  'torch/record_stream.c',
  'torch/tracing.c',
)
