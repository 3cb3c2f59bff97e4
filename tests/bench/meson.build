# workload_dep serves the footprint tests too. The benchmark itself is built only by ./run, as the target `bench`.
workload_deps = [tool_dep, support_dep, cc.find_library('m')]
workload_dep = declare_dependency(
  link_with: static_library('workload', 'generated.c', 'logged.c', 'workload.c', dependencies: workload_deps),
  dependencies: workload_deps,
)
if not have_cuda
  subdir_done()
endif

configure_file(input: 'paths.json.in', output: 'paths.json', configuration: {'CUDA_HEADERS': cuda_include_dir})
bench_targets = [
  executable('worker', 'runner.c', 'thread_group.c', 'timing.c', 'worker.c',
    dependencies: [mock_dep, workload_dep], build_by_default: false),
  mock_driver,
  vram_preload,
  vram_tool,
]
add_languages('cpp', native: false)
foreach name, module : {
  'libvram': ['libvram.c', vram_mock_dep],
  'relinked': ['relinked.c', [wrap_only_dep, vram_mock_dep]],
  'unmodified': ['unmodified.c', vram_mock_dep],
  'hpp': ['hpp.cpp', vram_mock_dep],
  'driver': ['driver.c', mock_dep],
  'fprintf': ['fprintf.c', mock_dep],
}
  bench_targets += shared_module('bench_' + name, 'allocators' / module[0], name_prefix: '',
    c_args: '-fno-plt', cpp_args: '-fno-plt', dependencies: module[1], build_by_default: false)
endforeach
gfortran = find_program('gfortran', required: false)
if gfortran.found()
  fortran_objects = custom_target(input: ['../../include/vram.f90', 'allocators/fortran.f90'], output: 'fortran.o',
    command: [gfortran, '-O2', '-fPIC', '-fno-plt', '-r', '-nostdlib', '-J@OUTDIR@', '@INPUT@', '-o', '@OUTPUT@'])
  bench_targets += shared_module('bench_fortran', 'allocators/fortran.c', fortran_objects, name_prefix: '',
    link_args: '-lgfortran', dependencies: vram_mock_dep, build_by_default: false)
endif
alias_target('bench', bench_targets)
