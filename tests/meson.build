check_dep = dependency('check', required: get_option('tests'))
if not check_dep.found()
  subdir_done()
endif

# Real logs and traces that are not part of the project. Tests that use them skip when the directory is absent.
test_env = {'VRAM_TEST_DATA': meson.project_source_root() / '../shared', 'CK_DEFAULT_TIMEOUT': '120'}

subdir('support')
subdir('heap')
subdir('pool')
subdir('api')
if have_cuda
  subdir('mock_cuda')
  subdir('cuda')
endif
subdir('kinds')
subdir('config')
subdir('trace')
subdir('fuzz')
subdir('readers')
if have_tool
  subdir('cli')
  subdir('growth')
endif
subdir('install')
subdir('porting')
if is_variable('vram_preload')
  subdir('preload')
  subdir('limits')
endif
if have_cuda
  subdir('differential')
  subdir('gpu')
  subdir('frameworks')
endif
subdir('languages')
if have_tool
  subdir('python')
endif
subdir('examples')
subdir('mutations')
if have_tool
  subdir('bench')
  subdir('footprint')
endif
