vram_sources += files(
  'copy.c',
  'cuda_calls.c',
  'forwarded_calls.c',
  'ipc.c',
  'legacy_order.c',
  'porting.c',
  'size_queries.c',
)
if have_cuda
  vram_sources += files(
    'hooks/allocation.c',
    'hooks/arrays.c',
    'hooks/async.c',
    'hooks/context_memory.c',
    'hooks/contexts.c',
    'hooks/graphs.c',
    'hooks/cuda_pools.c',
    'hooks/dispatch.c',
    'hooks/ipc.c',
    'hooks/kokkos.c',
    'hooks/mapped.c',
    'hooks/memory.c',
    'hooks/nvtx.c',
    'hooks/ordinals.c',
    'hooks/pooling.c',
    'hooks/queries.c',
    'hooks/streams.c',
  )
endif
