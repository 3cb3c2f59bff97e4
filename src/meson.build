cc.has_header('uthash.h', required: true)

public_includes = include_directories('../include')
private_includes = include_directories('.')
system_deps = [cc.find_library('pthread'), cc.find_library('dl')]

# From the top layer down. Calls never go up this list.
vram_sources = []
subdir('interpose')
subdir('frameworks')
subdir('api')
subdir('runtime')
subdir('device')
subdir('pool')
subdir('heap')
subdir('memory')
subdir('cuda')
subdir('diagnosis')
subdir('trace')
subdir('config')
subdir('base')

# -fexceptions: cleanups run when a program's callback throws.
# -mmemset-strategy: GCC would clear a request with `rep stos`, which takes longer than an allocation.
# -fno-tree-slp-vectorize: a vector load of fields that were just stored one by one stalls until they reach the cache.
# Not -mtls-dialect=gnu2: under dlopen, glibc before 2.40 clobbers vector registers at a thread's first access.
vram_args = cc.get_supported_arguments('-fno-plt', '-fexceptions', '-fno-tree-slp-vectorize',
  '-mmemset-strategy=vector_loop:256:noalign,libcall:-1:noalign')

# Its CUDA calls are left open, so that the tests can put the mock runtime under it.
vram_static = static_library('vram', vram_sources,
  include_directories: [public_includes, private_includes],
  c_args: vram_args + ['-DVRAM_PROJECT_VERSION="@0@"'.format(meson.project_version())] +
    (have_cuda ? ['-DVRAM_HAS_CUDA'] : []),
  dependencies: cuda_headers_dep,
  gnu_symbol_visibility: 'hidden',
  pic: true,
  install: true,
)

# nodelete: blocks, exit handlers and fork handlers all outlive a dlclose.
vram_exports = files('exports.map')
vram_link_args = ['-Wl,--version-script=' + meson.current_source_dir() / 'exports.map', '-Wl,-z,nodelete']
vram_shared = shared_library('vram',
  link_whole: vram_static,
  link_args: vram_link_args,
  link_depends: vram_exports,
  dependencies: [cudart_dep, system_deps],
  version: meson.project_version(),
  install: true,
)

vram_dep = declare_dependency(include_directories: public_includes, link_with: vram_shared)

# For the tool and the tests, which also use the private headers. Add cudart_dep or the mock.
vram_internal_dep = declare_dependency(
  include_directories: [public_includes, private_includes],
  link_with: vram_static,
  dependencies: system_deps,
)

if have_cuda and host_machine.cpu_family() in ['x86_64', 'aarch64']
  vram_build_directory = meson.current_build_dir()
  subdir('interpose/preload')
endif
