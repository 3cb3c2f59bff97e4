vram_sources += files(
  'check.c',
  'heap.c',
  'search.c',
)
