vram_sources += files(
  'cached_blocks.c',
  'early_marks.c',
  'external.c',
  'external_failure.c',
  'external_table.c',
  'job_usage.c',
  'marks.c',
  'process.c',
  'runtime.c',
  'select_host_accessible.c',
  'shared_pages.c',
  'thread.c',
)
