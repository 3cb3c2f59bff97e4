trace_deps = [support_dep, vram_internal_dep, cudart_dep]
plugins = []
plugin_env = {}
foreach name, id : {'one': '01', 'two': '02'}
  plugins += shared_module(name, 'plugin.c',
    c_args: '-DPLUGIN="@0@"'.format(name),
    link_args: '-Wl,--build-id=0x0123456789abcdef' + id,
    include_directories: public_includes,
  )
  plugin_env += {name.to_upper(): plugins[-1].full_path()}
endforeach

wrapped_functions = {
  'host_memory': ['-Wl,--wrap=malloc,--wrap=calloc'],
  'cost': ['-Wl,--wrap=calloc,--wrap=realpath,--wrap=_Unwind_Backtrace'],
}
exits_in_a_handler = {'TSAN_OPTIONS': 'halt_on_error=1:report_signal_unsafe=0'}
foreach name : ['lines', 'owners', 'blocking', 'files', 'launch', 'interference', 'rotation', 'explain', 'host_memory', 'cost']
  test('trace-' + name,
    executable('test-' + name, 'test_' + name + '.c', 'traced.c',
      dependencies: trace_deps,
      link_args: wrapped_functions.get(name, []),
    ),
    env: test_env + plugin_env + (name == 'blocking' ? exits_in_a_handler : {}),
    depends: plugins,
    suite: name in ['blocking', 'rotation'] ? ['trace', 'threads'] : 'trace',
    timeout: 300,
  )
endforeach

if have_tool
  crash_child = executable('crash-child', 'crash_child.c', dependencies: trace_deps)
  foreach name, suite : {'Reports': 'trace', 'SuddenDeath': 'heavy'}
    test('trace-' + name.to_lower(), find_program('test_survival.py'),
      args: [vram_tool, crash_child, name],
      env: test_env,
      suite: suite,
      timeout: 600,
    )
  endforeach
endif
