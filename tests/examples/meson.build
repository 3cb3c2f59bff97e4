if not have_tool
  subdir_done()
endif

example_programs = []
foreach name, example : examples
  example_programs += example
endforeach
test('examples', python, args: [files('test_examples.py'), 'Simulated'], env: programs_env, timeout: 300,
  suite: 'examples', depends: [vram_tool, example_programs])

if have_cublas
  mock_cublas = static_library('mock_cublas', 'cublas.c', dependencies: mock_dep)
  on_mock = []
  foreach name, example : examples
    on_mock += executable(name,
      objects: [example.extract_all_objects(recursive: false), helper.extract_all_objects(recursive: false)],
      link_with: mock_cublas, dependencies: [vram_mock_dep, libm])
  endforeach
  test('examples on cuBLAS', python, args: [files('test_examples.py'), 'OnTheMock'], env: programs_env, timeout: 300,
    suite: 'examples', depends: [vram_tool, on_mock])
endif

test('manual', python, args: files('test_manual.py'), env: programs_env, timeout: 300, suite: ['examples', 'heavy'],
  depends: [vram_tool, installed_targets, have_cuda ? [mock, mock_driver, runtime_over_driver] : []])
