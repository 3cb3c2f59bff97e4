cli_workload = executable('workload', 'workload.c', dependencies: vram_dep, override_options: ['debug=true'])
cli_threaded = executable('threaded', 'threaded.c', dependencies: [vram_dep, dependency('threads')])
cli_python = find_program('python3')
cli_depends = [vram_tool, vram_man_page, vram_completion, cli_workload, cli_threaded, examples['solver']]
cli_env = test_env + {
  'TEST_VRAM': vram_tool.full_path(),
  'TEST_WORKLOAD': cli_workload.full_path(),
  'TEST_THREADED': cli_threaded.full_path(),
  'TEST_SOLVER': examples['solver'].full_path(),
  'PYTHONDONTWRITEBYTECODE': '1',
}

if have_cuda
  cli_depends += vram_preload
  mock_tool = executable('vram-on-mock', tool_main, dependencies: [tool_dep, mock_dep])
  cli_depends += mock_tool
  cli_env += {'TEST_MOCK_VRAM': mock_tool.full_path()}
endif

foreach name : [
  'callers',
  'check',
  'defects',
  'completion',
  'devices',
  'diff',
  'export',
  'failures',
  'fit',
  'growth',
  'kinds',
  'command_line',
  'untracked',
  'page',
  'ranks',
  'real_logs',
  'replay',
  'report',
  'run',
]
  test('cli-' + name, cli_python, args: files('test_' + name + '.py'), depends: cli_depends, env: cli_env,
    suite: 'cli', timeout: 300)
endforeach

test('timeline', executable('test_timeline', 'test_timeline.c', dependencies: [support_dep, tool_dep, cudart_dep]),
  env: test_env, suite: 'cli', timeout: 300)

foreach name : ['browser', 'mpi', 'real_replays', 'safe_limit', 'watch']
  test('cli-' + name, cli_python, args: files('test_' + name + '.py'), depends: cli_depends, env: cli_env,
    suite: ['cli', 'heavy'], timeout: 600)
endforeach
