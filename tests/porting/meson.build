porting_depends = installed_targets
if have_cuda
  porting_deps = [support_dep, vram_internal_dep, mock_dep]

  foreach mode, mode_args : {'relinked': ['-DRELINKED'], 'renamed': []}
    foreach streams, stream_args : {'': [], '_per_thread': ['-DCUDA_API_PER_THREAD_DEFAULT_STREAM']}
      foreach suffix, source : {'': 'test_cuda_names.c', '_surroundings': 'test_surroundings.c'}
        test(mode + streams + suffix,
          executable('test_' + mode + streams + suffix, source,
            c_args: mode_args + stream_args,
            dependencies: (mode == 'relinked' ? [wrap_only_dep] : []) + porting_deps),
          env: test_env, timeout: 120, suite: ['porting', 'threads'])
      endforeach
    endforeach
  endforeach

  # The test compiles this itself. The target is how clang-tidy learns of it.
  if add_languages('cpp', native: false, required: false)
    static_library('unchanged', 'unchanged.cc', dependencies: cuda_headers_dep, build_by_default: false)
  endif

  # One object, as the real runtime is, so that --wrap leaves the calls between its files alone.
  porting_depends += [mock, custom_target(input: mock.extract_all_objects(recursive: false), output: 'mock_static.o',
    command: [cc.cmd_array(), '-r', '-nostdlib', '@INPUT@', '-o', '@OUTPUT@'], build_by_default: true)]
endif

if have_tool
  test('porting', python, args: files('test_porting.py'), env: programs_env, timeout: 600, suite: ['porting', 'heavy'],
    depends: porting_depends)
endif
