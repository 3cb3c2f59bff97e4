test('fortran', python, args: files('test_fortran.py'), env: programs_env, timeout: 300, suite: ['languages', 'heavy'],
  depends: installed_targets)

if have_cuda and add_languages('cpp', native: false, required: false)
  # From CUDA 13, Thrust and libcu++ have a directory of their own.
  cccl_dep = declare_dependency(
    compile_args: ['-isystem', cuda_include_dir / 'cccl', '-DLIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE'])
  if meson.get_compiler('cpp').check_header('cuda/version', dependencies: [cuda_headers_dep, cccl_dep])
    test('cxx', executable('test_cxx', 'test_cxx.cc', dependencies: [vram_mock_dep, support_dep, cccl_dep]),
      env: test_env, suite: 'languages')
  endif
endif
