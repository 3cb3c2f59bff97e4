foreach name : ['values', 'settings', 'manual', 'cgroups']
  test('config-' + name,
    executable('test-' + name, 'test_' + name + '.c',
      c_args: '-DSETTINGS_PAGE="@0@"'.format(meson.project_source_root() / 'docs/settings.md'),
      dependencies: [support_dep, vram_internal_dep, cudart_dep],
    ),
    env: test_env,
    suite: 'config',
    timeout: 300,
  )
endforeach
