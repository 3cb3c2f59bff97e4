/* The simulated GPU that one device's calls are replayed on: the log's own, changed by the flags. */
#pragma once

#include "replay/trace.h"

#define MAX_SIMULATED_BYTES ((uint64_t)32 << 40) /* represents a GPU that is big enough */

/* Each is the value of its variable, or NULL for the default. */
struct setup {
    const char *simulate;
    const char *growth;
    const char *fraction;
    const char *limit;
    const char *partitions;
    const char *pool;
    const char *virtual_memory;
    const char *max_idle;
    const char *pinned_limit;
    const char *managed_limit;
};

/* The settings that change how a replay goes. The others would write logs or touch the blocks. */
bool affects_replay(const struct vram_option *option);

/* NULL `simulate` if the log does not give its GPU. */
struct setup make_setup(const struct device_analysis *device, const struct arguments *arguments);

/* With this limit on the device and no other, on a GPU that is big enough for it. */
struct setup apply_limit(struct setup setup, const struct device_analysis *device, uint64_t limit_bytes);
const char *get_limit_variable(const struct device_analysis *device); /* "VRAM_LIMIT", "VRAM_PINNED_LIMIT"... */

/* Which external allocations the pool serves. */
enum routing {
    ROUTE_AS_LOGGED,
    ROUTE_POOLABLE_TO_POOL, /* --pool on for a log with no pool */
    ROUTE_ALL_TO_POOL,      /* a partition has no limit counter of its own */
};
enum routing get_routing(const struct trace *trace, const struct setup *setup);

bool is_on(const char *value, bool by_default);

/* Starts the library afresh, whatever the environment says, and gives the device that represents the logged one.
 * NULL after printing what is wrong. */
vram_device *start_simulation(const struct setup *setup, const struct trace *trace);
