vram_sources += files('python/cache.c', 'python/frames.c', 'python/site.c')
vram_sources += files('batch.c', 'callback.c', 'claim.c', 'dump.c', 'external_site.c',
  'identity.c', 'line.c', 'live.c', 'log.c',
  'mapped_buffer.c', 'module.c', 'path.c', 'peak.c', 'queue.c', 'run.c', 'sink.c', 'site.c', 'stack.c', 'stored_log.c',
  'tag.c', 'writer.c')
