# How other builds find libvram: pkg-config, CMake, and Meson subprojects. Every installed path is relative.
libdir = get_option('libdir')

install_headers('../include/vram.h', '../include/vram.hpp',
  '../include/vram_adapters.h', '../include/vram_cuda.h', '../include/vram.f90')
meson.override_dependency('vram', vram_dep)

# An archive gives only what is undefined when the linker reaches it. Naming both ends of the wrapper as undefined makes
# the order of the program, the wrapper and cudart free.
wrap_flags = []
foreach symbol : ['cudaMalloc', 'cudaMallocPitch', 'cudaMallocAsync', 'cudaMallocAsync_ptsz',
                  'cudaFree', 'cudaFreeAsync', 'cudaFreeAsync_ptsz', 'cudaDeviceReset',
                  'cudaMalloc3D', 'cudaMallocArray', 'cudaMalloc3DArray', 'cudaMallocMipmappedArray',
                  'cudaMemGetInfo', 'cudaGetDeviceProperties', 'cudaGetDeviceProperties_v2', 'cudaMemPoolSetAccess',
                  'cudaIpcGetMemHandle', 'cudaIpcOpenMemHandle', 'cudaIpcCloseMemHandle',
                  'cudaMallocHost', 'cudaHostAlloc', 'cudaMallocManaged', 'cudaFreeHost']
  wrap_flags += ['--wrap=' + symbol, '--undefined=__wrap_' + symbol]
endforeach
wrap_flags += '--undefined=cudaGetDevice'

# The driver hooks, for the calls of prebuilt libraries. They only interpose, so no symbol would make them needed.
has_hooks = is_variable('vram_preload')
hook_flags = has_hooks ? ['--push-state', '--no-as-needed', '-lvram_preload', '--pop-state'] : []

static_libs = ['-lpthread', '-ldl']
if have_cuda
  cudart_name = get_option('cudart') == 'static' ? 'cudart_static' : 'cudart'
  static_libs = ['-L' + cuda_lib_dirs[0], '-L' + cuda_lib_dirs[1], '-l' + cudart_name, '-lrt'] + static_libs
endif

libdir_to_prefix = get_option('prefix')
if not libdir.startswith('/')
  libdir_to_prefix = '.'
  foreach unused : libdir.split('/')
    libdir_to_prefix = libdir_to_prefix == '.' ? '..' : libdir_to_prefix / '..'
  endforeach
endif

package = {
  'VERSION': meson.project_version(),
  'MAJOR': meson.project_version().split('.')[0],
  'LIBDIR_TO_PREFIX': libdir_to_prefix,
  'INCLUDEDIR': get_option('includedir'),
  'PC_PREFIX': '${libdir}' / libdir_to_prefix,
  'PC_INCLUDEDIR': '${prefix}' / get_option('includedir'),
  'STATIC_LIBS': ' '.join(static_libs),
  'WRAP_FLAGS': ' -Xlinker '.join(wrap_flags + hook_flags),
  'WRAP_LIST': ','.join(wrap_flags),
}
directories = {'vram.pc': 'pkgconfig', 'vramConfig.cmake': 'cmake/vram', 'vramConfigVersion.cmake': 'cmake/vram'}

if have_cuda
  vram_wrap = static_library('vram_wrap',
    '../src/interpose/wrap/allocation.c',
    '../src/interpose/wrap/arrays.c',
    '../src/interpose/wrap/host_accessible.c',
    '../src/interpose/wrap/inspection.c',
    include_directories: public_includes,
    dependencies: cuda_headers_dep,
    gnu_symbol_visibility: 'hidden',
    pic: true,
    install: true,
  )
  wrap_only_dep = declare_dependency(link_with: vram_wrap, link_args: '-Wl,' + package['WRAP_LIST'])
  meson.override_dependency('vram-wrap', declare_dependency(dependencies: [wrap_only_dep, vram_dep],
    link_with: has_hooks ? vram_preload : [], link_args: has_hooks ? '-Wl,--undefined=vram_preload_marker' : []))
  directories += {'vram-wrap.pc': 'pkgconfig', 'wrap.flags': 'vram'}
endif

foreach name, directory : directories
  configure_file(input: name + '.in', output: name, configuration: package, install_dir: libdir / directory)
endforeach

# For scripts that build against this build.
configure_file(input: 'toolkit.txt.in', output: 'toolkit.txt', configuration: {'TOOLKIT': have_cuda ? cuda_root : ''})
