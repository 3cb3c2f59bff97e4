vram_sources += files(
  'host.c',
  'host_pages.c',
  'cgroups.c',
  'job.c',
  'limit.c',
  'provider.c',
)
vram_sources += have_cuda ? files('device.c', 'device_pages.c', 'driver_pools.c', 'managed.c', 'pinned.c') : files('no_cuda.c')
