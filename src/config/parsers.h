/* How each option's text becomes settings. */
#pragma once

#include "base/compiler.h"
#include "config/settings.h"

struct vram_parse_target {
    struct vram_settings *settings;
    void *field; /* the option's own, in `settings` or in one GPU's settings */
    int gpu;     /* a visible GPU's number, or VRAM_ALL_GPUS */
};

struct vram_option_parser {
    /* Returns NULL, or a parse error that follows the value in a sentence: "has no unit". */
    const char *(*parse)(const char *text, struct vram_parse_target target);
    const char *accepted_forms; /* follows "Use " */
};

extern VRAM_HIDDEN const struct vram_option_parser vram_switch_parser, vram_choice_parser, vram_limit_parser,
    vram_host_limit_parser, vram_fraction_parser, vram_max_idle_parser, vram_partitions_parser, vram_job_parser,
    vram_trace_parser, vram_trace_file_parser, vram_trace_max_parser, vram_visible_gpus_parser, vram_simulate_parser,
    vram_pool_parser, vram_debug_parser, vram_fail_at_parser;
