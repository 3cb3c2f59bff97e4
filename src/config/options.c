#include "config/options.h"

#include "base/error.h"
#include "base/text.h"
#include "config/parsers.h"
#include "config/values.h"

#include <stdlib.h>
#include <string.h>

#define FIELD(name) .field_offset = offsetof(struct vram_settings, name)
#define GPU_FIELD(name) \
    .field_offset = offsetof(struct vram_gpu_settings, name), .field_is_per_gpu = true, .per_gpu = true

const struct vram_option vram_options[] = {
    {"VRAM_TRACE", "--trace", "LEVEL", "0 off; 1 every allocation and free; 2 adds details; 3 adds call stacks", "0",
     &vram_trace_parser, FIELD(trace_level), .changes_any_time = true},
    {"VRAM_TRACE_FILE", "--trace-file", "PATH", "where the log goes; %p pid, %h host, %r rank, %j Slurm job", "stderr",
     &vram_trace_file_parser, FIELD(trace_file)},
    {"VRAM_TRACE_MAX", "--trace-max", "SIZE", "the most disk that the log may take; the latest events are kept", "none",
     &vram_trace_max_parser, FIELD(trace_max_bytes)},
    {"VRAM_GROWTH", "--growth", "on|off", "on: grow on demand; off: reserve the whole limit at first use",
     "on; off for partitions", &vram_choice_parser, GPU_FIELD(growth), .needs_pool = true},
    {"VRAM_FRACTION", "--fraction", "SHARE", "limit on reserved memory, as a share in (0, 1] of the GPU's total",
     "none", &vram_fraction_parser, GPU_FIELD(fraction)},
    {"VRAM_LIMIT", "--limit", "SIZE", "limit on reserved memory, as a size", "none", &vram_limit_parser,
     GPU_FIELD(limit)},
    {"VRAM_JOB_LIMIT", "--job-limit", "SIZE",
     "limit on what all of a job's processes hold on each GPU, contexts included", "none", &vram_limit_parser,
     FIELD(job_limit)},
    {"VRAM_JOB", "--job", "NAME", "the name that a job's processes share", "the vram run launch, or the Slurm job",
     &vram_job_parser, FIELD(job)},
    {"VRAM_PARTITIONS", "--partitions", "LIST", "split each GPU: 3072M,3072M or flow=6G,chem=2G", "none",
     &vram_partitions_parser, .per_gpu = true, .needs_pool = true},
    {"VRAM_MAX_IDLE", "--max-idle", "SIZE", "the most unused memory that a growing pool keeps; frees release the rest",
     "auto", &vram_max_idle_parser, FIELD(max_idle), .needs_pool = true},
    {"VRAM_VIRTUAL", "--virtual", "on|off", "on: map pages into one address range, which avoids fragmentation", "off",
     &vram_switch_parser, FIELD(virtual_memory), .needs_pool = true},
    {"VRAM_PINNED_LIMIT", "--pinned-limit", "SIZE", "limit on pinned host memory",
     "what the host and its cgroup can spare", &vram_host_limit_parser, FIELD(pinned_limit)},
    {"VRAM_MANAGED_LIMIT", "--managed-limit", "SIZE", "limit on managed memory, for each GPU", "none",
     &vram_limit_parser, FIELD(managed_limit)},
    {"VRAM_VISIBLE_GPUS", "--visible-gpus", "LIST",
     "the CUDA ordinals or UUIDs to use, renumbered from 0 in this order", "all", &vram_visible_gpus_parser,
     .needs_pool = true},
    {"VRAM_SOFT_PLACEMENT", "--soft-placement", "on|off", "a missing device falls back to gpu:0, or else to cpu:0",
     "off", &vram_switch_parser, FIELD(soft_placement), .changes_any_time = true, .needs_pool = true},
    {"VRAM_LOG_PLACEMENT", "--log-placement", "on|off", "print the device map, and where each site's memory first went",
     "off", &vram_switch_parser, FIELD(log_placement), .changes_any_time = true},
    {"VRAM_POOL", "--pool", "on|off",
     "off: one cudaMalloc per request, for compute-sanitizer; on: the preload pools too",
     "on; the preload only observes", &vram_pool_parser, FIELD(pool)},
    {"VRAM_FREE_SYNC", "--free-sync", "on|off", "off: a pooled cudaFree acts as vram_free, and is no barrier", "on",
     &vram_switch_parser, FIELD(free_sync), .needs_pool = true},
    {"VRAM_DEBUG", "--debug", "LIST",
     "nan or zero fills blocks; guard detects overruns; leaks lists live blocks at exit", "none", &vram_debug_parser,
     FIELD(debug), .needs_pool = true},
    {"VRAM_FAIL_AT", "--fail-at", "N", "the Nth allocation fails, to test a program's error paths", "none",
     &vram_fail_at_parser, FIELD(fail_at), .needs_pool = true},
    {"VRAM_SIMULATE", "--simulate", "GPUS", "simulated GPUs in host memory: 12G, 4x12G, 12G,8G, or on", "off",
     &vram_simulate_parser, .needs_pool = true},
};

const size_t vram_option_count = VRAM_OPTION_COUNT;
_Static_assert(VRAM_COUNT(vram_options) == VRAM_OPTION_COUNT, "VRAM_OPTION_COUNT is the length of the table");

const struct vram_option *vram_option_find(const char *variable)
{
    for (size_t i = 0; i < vram_option_count; i++) {
        if (strcmp(variable, vram_options[i].variable) == 0)
            return &vram_options[i];
    }
    return NULL;
}

static const char *parse_value(const struct vram_option *option, const char *text, int gpu,
                               struct vram_settings *settings)
{
    struct vram_parse_target target = {settings, (char *)settings + option->field_offset, gpu};
    if (!option->field_is_per_gpu)
        return option->parser->parse(text, target);
    const char *parse_error = NULL;
    for (int i = 0; i < VRAM_MAX_GPUS && !parse_error; i++) {
        target.field = (char *)&settings->gpus[i] + option->field_offset;
        if (gpu == VRAM_ALL_GPUS || gpu == i)
            parse_error = option->parser->parse(text, target);
    }
    return parse_error;
}

vram_status vram_option_apply(const struct vram_option *option, const char *shown_as, const char *value, int gpu,
                              struct vram_settings *settings)
{
    const char *parse_error = parse_value(option, value, gpu, settings);
    if (!parse_error)
        return VRAM_OK;
    return VRAM_FAIL(VRAM_ERR_CONFIG, "%s=\"%s\" %s. Use %s.", shown_as, vram_escape_string(value).text, parse_error,
                     option->parser->accepted_forms);
}

vram_status vram_option_check(const struct vram_option *option, const char *shown_as, const char *value)
{
    static struct vram_settings discarded;
    char *trimmed = vram_duplicate_trimmed(value);
    if (!trimmed)
        return VRAM_FAIL_NO_HOST_MEMORY();
    vram_status status = vram_option_apply(option, shown_as, trimmed, VRAM_ALL_GPUS, &discarded);
    free(trimmed);
    return status;
}
