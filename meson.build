project('vram', 'c',
  version: '0.2.0',
  license: 'MIT',
  meson_version: '>=1.0',
  default_options: ['c_std=c11', 'cpp_std=c++17', 'warning_level=2', 'buildtype=debugoptimized'],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-DVRAM_ASSERTIONS=@0@'.format(get_option('assertions').to_int()),
  cc.get_supported_arguments('-Wshadow', '-Wstrict-prototypes', '-Wmissing-prototypes', '-Wformat=2', '-Wvla'),
  language: 'c',
)

# The CUDA toolkit: have_cuda, cuda_headers_dep, cudart_dep.
have_cuda = false
cuda_root = get_option('toolkit')
cuda_headers_dep = declare_dependency()
cudart_dep = declare_dependency()
if get_option('wheel') and cuda_root == ''
  cuda_root = run_command(import('python').find_installation(), 'python/wheel/link_toolkit.py',
    meson.current_build_dir() / 'toolkit', check: true).stdout().strip()
endif
if get_option('cuda').allowed()
  nvcc = find_program(cuda_root / 'bin/nvcc', 'nvcc', '/usr/local/cuda/bin/nvcc', required: false)
  if cuda_root == ''
    cuda_root = '/usr/local/cuda'
    if nvcc.found()
      cuda_root = run_command('packaging/find-toolkit', nvcc.full_path(), check: true).stdout().strip()
    endif
  endif
  cuda_include_dir = cuda_root / 'include'
  cuda_lib_dirs = [cuda_root / 'lib64', cuda_root / 'lib']
  cudart = cc.find_library(get_option('cudart') == 'static' ? 'cudart_static' : 'cudart',
    dirs: cuda_lib_dirs, required: get_option('cuda'))
  have_cuda = cudart.found() and cc.has_header('cuda_runtime_api.h',
    args: ['-isystem', cuda_include_dir], required: get_option('cuda'))
  if have_cuda
    cuda_headers_dep = declare_dependency(compile_args: ['-isystem', cuda_include_dir])
    cudart_dep = declare_dependency(dependencies: [cudart, cc.find_library('rt')])
  endif
endif

subdir('src')
subdir('tools/vram')
subdir('packaging')
subdir('python')
if not meson.is_subproject()
  subdir('examples')
  subdir('tests')
endif

summary({'CUDA': have_cuda ? cuda_root : 'no: simulated GPUs and cpu:0 only'})
