# For the tests here, in tests/examples and in tests/porting, which import tests/support/programs.py.
python = find_program('python3')
programs_env = test_env + {
  'PYTHONPATH': meson.project_source_root() / 'tests/support',
  'PYTHONDONTWRITEBYTECODE': '1',
  'VRAM_TEST_BUILD': meson.project_build_root(),
  'VRAM_TEST_TOOLKIT': have_cuda ? cuda_root : '',
  'VRAM_TEST_SANITIZE': get_option('b_sanitize'),
}
installed_targets = [vram_shared, vram_static] + (have_cuda ? [vram_wrap] : []) + get_variable('vram_preload', [])

# The tests compile these themselves. The target is how clang-tidy learns of them.
static_library('samples', 'every_macro.c', 'user.c', include_directories: public_includes, build_by_default: false)

test('interface', python, args: files('test_interface.py'), env: programs_env, timeout: 300, suite: ['install', 'heavy'],
  depends: installed_targets)

if have_tool
  installed_targets += [vram_tool, vram_man_page]
  test('install', python, args: files('test_install.py'), env: programs_env, timeout: 900, suite: ['install', 'heavy'],
    depends: installed_targets)
endif
