/* The settings: the defaults, overridden by the setters, overridden by the environment.
 * The caller serialises these calls, and decides when settings may change. */
#pragma once

#include "vram.h"

#include <limits.h>

enum {
    VRAM_MAX_GPUS = 64,
    VRAM_MAX_PARTITIONS = 64,
    VRAM_NAME_MAX = 32,
    VRAM_JOB_NAME_MAX = 64,
    VRAM_MAX_TRACE_LEVEL = 3
};

/* A size, or a share of a device whose size is not known yet. */
struct vram_amount {
    size_t bytes;
    double share; /* in (0, 1]; 0 when it is a size */
};

size_t vram_resolve_amount(struct vram_amount amount, size_t total_bytes);

struct vram_optional_amount {
    bool given;
    struct vram_amount amount;
};

/* SIZE_MAX if it is not given. */
size_t vram_resolve_limit(struct vram_optional_amount limit, size_t total_bytes);

enum vram_choice { VRAM_UNSET, VRAM_OFF, VRAM_ON };

struct vram_partition_setting {
    char name[VRAM_NAME_MAX]; /* may be empty */
    struct vram_amount size;
};

struct vram_gpu_settings {
    enum vram_choice growth;
    double fraction; /* 0: none */
    struct vram_optional_amount limit;
    int partition_count;
    const struct vram_partition_setting *partitions; /* in the partition_lists of the settings that were read */
};

/* The smaller of its limit and its fraction, in whole multiples of 512 bytes. SIZE_MAX if there is neither. */
size_t vram_get_gpu_limit_bytes(const struct vram_gpu_settings *gpu, size_t total_bytes);

/* An entry of VRAM_VISIBLE_GPUS. */
struct vram_gpu_selector {
    int ordinal; /* -1 for a UUID */
    char uuid_prefix[44];
};

/* Too big for a stack, and not to be copied: it points into itself. */
struct vram_settings {
    uint32_t from_environment; /* a bit for each option */
    int trace_level;
    char trace_file[PATH_MAX]; /* empty: stderr */
    size_t trace_max_bytes;    /* 0: none */
    bool soft_placement;
    bool log_placement;
    bool pool;
    bool pool_was_set; /* unset, the preload only observes */
    bool free_sync;
    bool is_preloaded; /* no option: the runtime sets it */
    struct vram_optional_amount job_limit;
    char job[VRAM_JOB_NAME_MAX]; /* empty: the default */
    bool virtual_memory;
    struct vram_optional_amount max_idle, pinned_limit, managed_limit;
    uint32_t debug; /* VRAM_DEBUG_* */
    uint64_t fail_at;
    int visible_count; /* -1: all */
    struct vram_gpu_selector visible[VRAM_MAX_GPUS];
    int simulated_count;
    size_t simulated_bytes[VRAM_MAX_GPUS];
    int configured_gpu_count;                     /* one past the last GPU that has a setting of its own */
    struct vram_gpu_settings gpus[VRAM_MAX_GPUS]; /* by visible number */
    /* One for each GPU, then one for all. Written only where used, so that the other pages cost nothing. */
    struct vram_partition_setting partition_lists[VRAM_MAX_GPUS + 1][VRAM_MAX_PARTITIONS];
};

bool vram_gpu_has_growth(const struct vram_settings *settings, const struct vram_gpu_settings *gpu);

/* Checks a setter's value and remembers it; NULL forgets it. `gpu` is VRAM_ALL_GPUS, which also forgets single GPUs'
 * values, or a visible number. A bad value or an unknown variable is VRAM_ERR_CONFIG and changes nothing. Warns
 * once if the environment overrides the value. */
vram_status vram_settings_set(const char *variable, int gpu, const char *value);

/* A bad variable is VRAM_ERR_CONFIG, with a last error that names it, its value and the accepted forms. Prints nothing.
 */
vram_status vram_settings_read(struct vram_settings *out);

/* Brings one option that can change at any time up to date with the setters. The environment is not read again: it wins
 * if it had the option when `settings` was read. */
vram_status vram_settings_update(struct vram_settings *settings, const char *variable);

/* Each prints a line on stderr for a setting that has no effect. In order: unknown VRAM_* variables, settings that
 * others make ineffective, and settings of the pool in a process whose allocations the preload only observes. */
void vram_settings_warn_of_unknown_variables(void);
void vram_settings_warn_of_conflicts(const struct vram_settings *settings, int visible_gpu_count);
void vram_settings_warn_of_pool_options(void);
