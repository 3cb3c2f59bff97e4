vram_sources += files(
  'assertion.c',
  'copies.c',
  'error.c',
  'lock.c',
  'mutex.c',
  'text.c',
  'types.c',
)
