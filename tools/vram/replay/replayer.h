/* One trace, replayed through the library's public API. No block is touched, so none takes host memory, but
 * for the guard bytes of a log with guards. */
#pragma once

#include "replay/setup.h"

struct replay_result {
    vram_device_info device;
    uint64_t gpu_bytes; /* UNKNOWN if it is only big enough */
    vram_stats stats;

    /* The first failure, if stats.failures is not 0. */
    size_t failed_call;
    const char *cause;
    char reason[256];
};

enum replay_mode { REPLAY_ALL, STOP_AT_FAILURE };

/* False after printing why the setup is unusable. A block that fails is left out, with its free. */
bool replay_trace(const struct trace *trace, const struct setup *setup, enum replay_mode mode,
                  struct replay_result *out);

void add_stats(vram_stats *total, const vram_stats *stats); /* keeps the higher peaks, and sums the counts */
