json_dep = dependency('json-c', version: '>=0.14', required: get_option('tool'))
have_tool = json_dep.found() and dependency('zlib', required: get_option('tool')).found()
if not have_tool
  subdir_done()
endif

tool_includes = include_directories('.')
tool_sources = files(
  'analysis/analysis.c',
  'analysis/callers.c',
  'analysis/defects.c',
  'analysis/difference.c',
  'analysis/contributors.c',
  'analysis/evaluation.c',
  'analysis/filters.c',
  'analysis/series.c',
  'analysis/sources.c',
  'analysis/growth.c',
  'analysis/job_limits.c',
  'analysis/jobs.c',
  'analysis/block_table.c',
  'analysis/origins.c',
  'analysis/untracked.c',
  'analysis/owners.c',
  'analysis/pairing.c',
  'analysis/ranks.c',
  'analysis/state.c',
  'analysis/steps.c',
  'analysis/timeline.c',
  'analysis/tracker.c',
  'analysis/tracker_events.c',
  'analysis/derived.c',
  'check/baseline.c',
  'check/checks.c',
  'cli/dispatch.c',
  'cli/flags.c',
  'cli/help.c',
  'cli/output.c',
  'cli/format.c',
  'cli/progress.c',
  'cli/table.c',
  'cli/terminal.c',
  'commands/check.c',
  'commands/commands.c',
  'commands/devices.c',
  'commands/diff.c',
  'commands/export.c',
  'commands/fit.c',
  'commands/logs.c',
  'commands/replay.c',
  'commands/report.c',
  'commands/resolve.c',
  'commands/run.c',
  'commands/watch.c',
  'replay/limits.c',
  'replay/notes.c',
  'replay/framework_cache.c',
  'replay/interleave.c',
  'replay/replayer.c',
  'replay/trace.c',
  'replay/search.c',
  'replay/setup.c',
  'replay/gpu_usage.c',
  'replay/external.c',
  'run/launch.c',
  'run/log_location.c',
  'run/preload.c',
  'run/python.c',
  'util/address_map.c',
  'util/memory.c',
  'views/chart.c',
  'views/describe.c',
  'views/warnings.c',
  'views/export.c',
  'views/export_folded.c',
  'views/export_perfetto.c',
  'views/export_records.c',
  'views/failures.c',
  'views/json.c',
  'views/usage_table.c',
  'views/model_tables.c',
  'views/model.c',
  'views/ranks.c',
  'views/report_json.c',
  'views/report_text.c',
  'views/stack_paths.c',
  'views/trends.c',
  'watch/dashboard.c',
  'watch/forecast.c',
  'watch/screen.c',
)
subdir('html')
subdir('readers')
subdir('startup')

# Where `vram run --preload` looks for its library, from the tool's own folder.
bindir_to_libdir = '.'
foreach unused : get_option('bindir').split('/')
  bindir_to_libdir = bindir_to_libdir / '..'
endforeach
tool_defines = [
  '-DBUILT_PRELOAD_DIRECTORY="../../src/interpose/preload"',
  '-DINSTALLED_PRELOAD_DIRECTORY="@0@"'.format(bindir_to_libdir / get_option('libdir')),
]

# All but main and cudart, so that the tests can put the mock runtime under it.
tool_deps = [vram_internal_dep, json_dep, reader_deps]
tool_main = files('main.c')
tool_dep = declare_dependency(
  include_directories: tool_includes,
  link_with: static_library('vram-tool', tool_sources, html_sources, reader_sources,
    c_args: tool_defines, include_directories: tool_includes, dependencies: tool_deps),
  dependencies: tool_deps,
)

# With the library inside it, it runs from any prefix.
vram_tool = executable('vram', tool_main, link_depends: python_startup, dependencies: [tool_dep, cudart_dep], install: true)

vram_man_page = []
vram_completion = []
if meson.can_run_host_binaries()
  vram_man_page = custom_target('vram.1',
    command: executable('print-manual', 'manual.c', dependencies: [tool_dep, cudart_dep]),
    capture: true,
    output: 'vram.1',
    install: true,
    install_dir: get_option('mandir') / 'man1',
  )

  # bash-completion loads COMMAND.bash from this directory.
  vram_completion = custom_target('vram.bash',
    command: executable('print-completion', 'completion.c', dependencies: [tool_dep, cudart_dep]),
    capture: true,
    output: 'vram.bash',
    install: true,
    install_dir: get_option('datadir') / 'bash-completion/completions',
  )
endif
