# Its name begins as cudart's does, which is how the preloaded library knows a runtime on the stack.
runtime_over_driver = shared_library('cudart_over_driver', 'runtime.c', dependencies: [mock_dep, system_deps])
over_driver_deps = [declare_dependency(link_with: runtime_over_driver), mock_dep, system_deps]

# Each suite: its source, what goes before the mock, and whether it has threads.
linked_suites = {
  'calls': ['calls', [], false],
  'limit': ['limit', [], true],
  'together': ['together', over_driver_deps, true],
  'streams': ['streams', over_driver_deps, true],
  'pooled': ['pooled', over_driver_deps, true],
  'fast_path': ['fast_path', over_driver_deps, true],
  'relinked': ['relinked', [wrap_only_dep, over_driver_deps], false],
  'ipc': ['ipc', over_driver_deps, false],
  'ipc_relinked': ['ipc', [wrap_only_dep, over_driver_deps], false],
  'ipc_wrapper_only': ['ipc', wrap_only_dep, false],
}
foreach name, suite : linked_suites
  test('preload-' + name,
    executable('test_' + name, 'test_@0@.c'.format(suite[0]), 'fixture.c', link_with: vram_preload,
      link_depends: mock_driver, dependencies: [suite[1], vram_internal_dep, mock_dep, support_dep, system_deps]),
    env: test_env, timeout: 120, suite: suite[2] ? ['preload', 'threads'] : 'preload')
endforeach

mesh = shared_library('mesh', 'mesh.c', dependencies: over_driver_deps)
# Linking it makes a library depend on the driver by the driver's name, which the tests resolve to the mock.
driver_stub = shared_library('driver_stub', 'counter.c', link_args: '-Wl,-soname,libcuda.so.1',
  dependencies: [cuda_headers_dep, system_deps])
symbols_below = shared_library('symbols_below', 'symbols.c', dependencies: system_deps)

preload_programs = [
  mock_driver,
  vram_preload,
  shared_library('vram_preload_unoptimised', vram_preload_sources, kwargs: vram_preload_recipe,
    override_options: 'optimization=0'),
  executable('kokkos_program', 'kokkos_program.c', dependencies: [mock_dep, system_deps]),
  executable('stepper', 'stepper.c', link_with: mesh, dependencies: over_driver_deps),
  executable('stepper_shared', 'stepper.c', c_args: '-DLINKED', link_with: mesh,
    dependencies: [over_driver_deps, vram_mock_dep]),
  executable('stepper_static', 'stepper.c', c_args: '-DLINKED', link_with: mesh,
    dependencies: [over_driver_deps, vram_internal_dep]),
  executable('ranges', 'ranges.c', dependencies: over_driver_deps),
  executable('direct', 'direct.c', dependencies: mock_dep),
  shared_library('direct', 'direct.c', dependencies: mock_dep),
  shared_library('direct_counted', 'direct.c', 'counter.c', dependencies: [mock_dep, system_deps]),
  shared_library('counter', 'counter.c', dependencies: [cuda_headers_dep, system_deps]),
  executable('plugin_host', 'plugin_host.c', dependencies: system_deps),
  shared_library('variables', 'variables.c', dependencies: system_deps),
  shared_library('constructor', 'constructor.c', link_with: driver_stub, override_options: 'b_lundef=false',
    dependencies: [cuda_headers_dep, system_deps]),
  shared_library('next', 'next.c', dependencies: [mock_dep, system_deps]),
  shared_library('direct_plugin', 'direct.c', c_args: ['-Dmain=run_plugin', '-Wno-missing-prototypes'],
    dependencies: mock_dep),
  shared_library('static_copy', 'static_copy.c', dependencies: [vram_internal_dep, mock_dep],
    link_args: '-Wl,--exclude-libs,ALL'),
  executable('symbols', 'symbols.c', c_args: '-DPROGRAM', dependencies: system_deps),
  shared_library('symbols_plugin', 'symbols.c', link_with: symbols_below, dependencies: system_deps,
    link_args: ['-Wl,--no-as-needed', symbols_below.full_path()]),
]

# The test compiles this itself. The target is how clang-tidy learns of it.
static_library('taken', 'taken.c', c_args: '-DMOCK_VERSION=""', dependencies: cuda_headers_dep, build_by_default: false)

foreach name : have_tool ? ['programs', 'invisible', 'loading'] : []
  test('preload-' + name, python, args: files('test_@0@.py'.format(name)), env: programs_env, timeout: 300,
    depends: [preload_programs, vram_tool], suite: ['preload', 'heavy'])
endforeach
