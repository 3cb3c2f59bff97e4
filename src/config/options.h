/* The one table of options. The environment, the setters, the tool's flags, --help and the manual all read it. */
#pragma once

#include "base/compiler.h"
#include "config/settings.h"

struct vram_option {
    const char *variable;    /* "VRAM_LIMIT" */
    const char *flag;        /* "--limit" */
    const char *placeholder; /* "SIZE" */
    const char *meaning;
    const char *default_text;
    const struct vram_option_parser *parser;
    size_t field_offset;
    bool field_is_per_gpu; /* the offset is in struct vram_gpu_settings */
    bool per_gpu;          /* a setter can give each GPU its own value */
    bool changes_any_time;
    bool needs_pool; /* has no effect on external allocations */
};

extern VRAM_HIDDEN const struct vram_option vram_options[];
extern VRAM_HIDDEN const size_t vram_option_count;

enum { VRAM_OPTION_COUNT = 21 };

const struct vram_option *vram_option_find(const char *variable); /* NULL if there is none */

/* The option that an unknown variable was probably meant to be, or NULL. */
const struct vram_option *vram_option_find_similar(const char *variable);

/* A bad value is VRAM_ERR_CONFIG, and the last error calls the option `shown_as`: its variable or its flag. */
vram_status vram_option_check(const struct vram_option *option, const char *shown_as, const char *value);

/* As vram_option_check, for a visible GPU or VRAM_ALL_GPUS, and stores the result in `settings`. */
vram_status vram_option_apply(const struct vram_option *option, const char *shown_as, const char *value, int gpu,
                              struct vram_settings *settings);

/* The trimmed text in force for every GPU: the environment's, or else the setters'. NULL for the default. */
const char *vram_option_get_value(const struct vram_option *option);
