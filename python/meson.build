# The module goes beside the libraries, where it needs only to be on PYTHONPATH.
install_subdir('vram', install_dir: get_option('libdir') / 'vram', exclude_directories: '__pycache__')

if not get_option('wheel')
  subdir_done()
endif

# pyproject.toml installs only the files with the tag `wheel`. vram/native is a prefix of its own.
python_interpreter = import('python').find_installation()
site_packages = python_interpreter.get_install_dir(pure: false)
install_subdir('vram', install_dir: site_packages, exclude_directories: '__pycache__', install_tag: 'wheel')
alias_target('wheel', custom_target('native',
  input: [vram_tool, vram_shared, vram_preload, python_startup],
  output: 'native',
  command: [python_interpreter, files('wheel/collect_binaries.py'), '@OUTPUT@', '@INPUT@'],
  install: true,
  install_dir: site_packages / 'vram',
  install_tag: 'wheel',
))
