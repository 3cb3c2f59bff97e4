vram_sources += files(
  'gpu_info.c',
  'gpu.c',
  'nvml.c',
  'untracked.c',
  'recursion_guard.c',
  'simulated.c',
  'stream_tracker.c',
)
if have_cuda
  vram_sources += files('all_gpus.c', 'backend.c', 'caller.c', 'captures.c', 'context.c', 'created_contexts.c',
    'discovery.c', 'driver.c', 'events.c', 'status.c', 'synchronize.c')
else
  vram_sources += files('no_caller.c', 'no_cuda.c')
endif
