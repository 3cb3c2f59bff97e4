vram_preload_sources = files(
  '../../base/copies.c',
  'binding.c',
  'dlsym.c',
  'driver.c',
  'library.c',
  'modules.c',
  'nvml.c',
  'real_dlsym.c',
  'symbols.c',
  'variables.c',
)
vram_preload_recipe = {
  'c_args': ['-DVRAM_SONAME="libvram.so.@0@"'.format(meson.project_version().split('.')[0])],
  # An RPATH, unlike a RUNPATH, finds the libvram of the same build before any on LD_LIBRARY_PATH.
  'link_args': ['-Wl,-Bsymbolic-functions', '-Wl,-z,nodelete', '-Wl,--disable-new-dtags'],
  'build_rpath': vram_build_directory,
  'include_directories': [public_includes, private_includes],
  'dependencies': [cuda_headers_dep, system_deps],
  'gnu_symbol_visibility': 'hidden',
  'link_depends': vram_shared,
}
vram_preload = shared_library('vram_preload', vram_preload_sources, kwargs: vram_preload_recipe, install: true,
  install_rpath: '$ORIGIN')
