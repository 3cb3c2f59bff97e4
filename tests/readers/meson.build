if not have_tool
  subdir_done()
endif

print_events = executable('print-events', 'print_events.c', dependencies: [tool_dep, cudart_dep])
write_log = executable('write-log', 'write_log.c', dependencies: vram_dep, c_args: '-g',
  link_args: '-Wl,--build-id')

reader_env = test_env + {
  'PRINT_EVENTS': print_events.full_path(),
  'VRAM': vram_tool.full_path(),
  'WRITE_LOG': write_log.full_path(),
  'HAVE_LIBDW': dw_dep.found().to_string(),
  'FORMATS': meson.current_source_dir() / 'formats',
}
foreach name : ['formats', 'text_forms', 'prefixes', 'running', 'symbols', 'spreadsheets', 'files', 'library', 'snapshots', 'releases', 'real_data']
  test('readers-' + name, find_program('python3'), args: ['-B', files('test_@0@.py'.format(name))],
    depends: [print_events, write_log, vram_tool], env: reader_env, suite: 'readers', timeout: 240)
endforeach
test('readers-cuts', executable('test-cuts', 'test_cuts.c', dependencies: [tool_dep, cudart_dep, support_dep]),
  env: reader_env, suite: 'readers', timeout: 240)
