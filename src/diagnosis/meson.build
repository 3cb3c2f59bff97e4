vram_sources += files('diagnosis.c', 'function_name.c', 'owners.c', 'pending_report.c', 'report.c')
