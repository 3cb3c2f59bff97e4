# mock_dep: the mock CUDA runtime. Use it in place of cudart_dep, with vram_internal_dep.
# vram_mock_dep: the shared libvram, built on it.
cudart_version = cc.get_define('CUDART_VERSION', prefix: '#include <cuda_runtime_api.h>', dependencies: cuda_headers_dep)

# Under a name that no search finds: the runtime loads it by its path when MOCK_NVML=1.
mock_nvml = shared_module('mock_nvml', 'nvml.c', link_args: ['-Wl,-soname,libnvidia-ml.so.1', '-Wl,-Bsymbolic-functions'])

mock_sources = files(
  'allocations.c',
  'accounting.c',
  'calls.c',
  'capture.c',
  'context_limits.c',
  'devices.c',
  'driver.c',
  'driver_contexts.c',
  'driver_memory.c',
  'driver_streams.c',
  'errors.c',
  'events.c',
  'graph_memory.c',
  'graphs.c',
  'ipc.c',
  'machine.c',
  'managed.c',
  'memory.c',
  'nvcc.c',
  'ordering.c',
  'benchmark_calls.c',
  'pools.c',
  'retention.c',
  'streams.c',
  'user_objects.c',
  'virtual.c',
  'work.c',
)

# Its symbols take the soname as their version, as cudart's do.
mock = shared_library('cudart', mock_sources,
  c_args: [
    '-DNVML_PATH="@0@"'.format(mock_nvml.full_path()),
    '-DSYMBOL_VERSION="libcudart.so.@0@"'.format(cudart_version.to_int() / 1000),
  ],
  link_args: ['-Wl,--default-symver', '-Wl,-Bsymbolic-functions', '-Wl,-z,nodelete'],
  link_depends: mock_nvml,
  dependencies: [cuda_headers_dep, system_deps],
  soversion: cudart_version.to_int() / 1000,
)
mock_dir = meson.current_build_dir()

# The driver is the same file under a second name, so a process that loads both gets one machine.
mock_driver = custom_target(input: mock, output: 'libcuda.so.1',
  command: ['ln', '-sf', '@PLAINNAME@', '@OUTPUT@'], build_by_default: true)

# An RPATH, unlike a RUNPATH, wins over an LD_LIBRARY_PATH that points at the toolkit.
mock_dep = declare_dependency(
  link_with: mock,
  link_args: '-Wl,--disable-new-dtags',
  include_directories: include_directories('.'),
  dependencies: cuda_headers_dep,
)

vram_mock = shared_library('vram_mock',
  link_whole: vram_static,
  link_args: vram_link_args,
  link_depends: vram_exports,
  dependencies: [mock_dep, system_deps],
)
vram_mock_dep = declare_dependency(
  include_directories: public_includes,
  link_with: vram_mock,
  dependencies: mock_dep,
)

# With the toolkit's own runtime first on the search path, which must not win.
test('mock', executable('test_mock', 'test_mock.c', dependencies: [mock_dep, support_dep, system_deps]),
  env: test_env + {'LD_LIBRARY_PATH': ':'.join(cuda_lib_dirs)}, timeout: 300, suite: 'cuda')
test('mock-driver', executable('test_driver', 'test_driver.c', dependencies: [mock_dep, support_dep, system_deps]),
  env: test_env, depends: mock_driver, suite: 'cuda')

test('mock-kinds', executable('test_mock_kinds', 'test_kinds.c', dependencies: [mock_dep, support_dep]),
  env: test_env, suite: 'cuda')

test('mock-ipc', executable('test_ipc', 'test_ipc.c', dependencies: [mock_dep, support_dep]), env: test_env, suite: 'cuda')
