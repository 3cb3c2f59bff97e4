/* For the commands that also obey the VRAM_* variables. */
#pragma once

#include "cli/command.h"

#include <stdlib.h>

/* Puts the settings flags into the environment, so that each wins over its variable. */
static inline void export_settings(const struct arguments *arguments)
{
    for (size_t i = 0; i < arguments->setting_count; i++)
        setenv(arguments->settings[i].option->variable, arguments->settings[i].value, true);
}
