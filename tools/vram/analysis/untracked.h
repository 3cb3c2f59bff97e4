/* Memory outside the pool: from the log's samples, or in a log that has none from its free counter. */
#pragma once

#include "analysis/analysis.h"

/* Start from {0}. */
struct untracked_monitor {
    bool sampled;
    bool simulated;
    bool is_free_counter_unreliable;
    uint64_t first_mark; /* how many marks came before the first sample, and before the last change */
    uint64_t changed_mark;
    uint64_t first_time_us;
};

void untracked_init(struct untracked_monitor *watch, struct device_analysis *device);
void untracked_record_sample(struct untracked_monitor *watch, struct device_analysis *device,
                             const struct untracked_memory *sample, uint64_t marks);

/* After an allocation or a free. `used_bytes` is what the blocks take of the pool. */
void untracked_record_call(struct untracked_monitor *watch, struct device_analysis *device, const struct event *event,
                           uint64_t used_bytes, uint64_t marks);

/* The device has its growth already. */
void untracked_summarize(const struct untracked_monitor *watch, struct device_analysis *device);
