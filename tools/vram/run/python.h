/* What `vram run` does for a Python program. */
#pragma once

#include <stdbool.h>

/* Does the command, a list that ends in NULL, run Python: directly, through a launcher, or from a script? */
bool is_python_command(char *const *words);

/* Puts the directory of our sitecustomize.py first on PYTHONPATH. */
void add_python_startup_path(void);
