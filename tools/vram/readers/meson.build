dw_dep = dependency('libdw', required: false)
reader_deps = [dependency('zlib'), dw_dep]
reader_sources = files(
  'cntk.c',
  'files.c',
  'frames.c',
  'input.c',
  'intern.c',
  'linelog.c',
  'lines.c',
  'live.c',
  'plain.c',
  'prefix.c',
  'read.c',
  'record.c',
  'rejoin.c',
  'runs.c',
  'scan.c',
  'source.c',
  'text.c',
  dw_dep.found() ? 'symbols.c' : 'no_symbols.c',
)
