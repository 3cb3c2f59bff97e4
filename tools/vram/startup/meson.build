python_startup = import('fs').copyfile('sitecustomize.py', install: true, install_dir: get_option('libdir') / 'vram/startup')
