vram_sources += files('options.c', 'parsers.c', 'settings.c', 'values.c', 'warnings.c')
