#include "analysis/untracked.h"

#include "analysis/arithmetic.h"
#include "base/compiler.h"

#include <string.h>

#define ROUNDING_BYTES (2 * VRAM_MIB) /* of the free counter, and of the driver's pages */
#define NOTABLE_RISE_BYTES (32 * VRAM_MIB)
#define MORE_THAN_START_UP_BYTES (2048 * VRAM_MIB)

enum { REPEATED_RISES = 3 };

/* The free counter leaves out what other partitions hold, and what a block takes beyond its logged size. */
static bool is_free_counter_unreliable(const struct device_analysis *device)
{
    const struct process *process = device->process;
    const char *debug = get_logged_setting(process, "VRAM_DEBUG");
    return process->format != FORMAT_VRAM || process->preloaded || device->kind != DEVICE_GPU || is_partition(device) ||
           device->label.gpu_bytes == UNKNOWN || get_logged_setting(process, "VRAM_POOL") ||
           (debug && (strstr(debug, "guard") || strstr(debug, "all")));
}

void untracked_init(struct untracked_monitor *watch, struct device_analysis *device)
{
    static const struct untracked_memory unknown = {UNKNOWN, UNKNOWN, UNKNOWN};
    device->untracked = (struct untracked_history){.first = unknown, .last = unknown, .peak = unknown};
    watch->simulated = get_logged_setting(device->process, "VRAM_SIMULATE");
    watch->is_free_counter_unreliable = is_free_counter_unreliable(device);
}

static void record_sample(struct untracked_monitor *watch, struct device_analysis *device, struct untracked_memory now,
                          uint64_t marks)
{
    struct untracked_history *untracked = &device->untracked;
    if (untracked->first.bytes == UNKNOWN) {
        untracked->first = now;
        watch->first_mark = marks;
        watch->first_time_us = device->end.when.time_us;
    } else if (now.bytes != untracked->last.bytes) {
        untracked->rises += now.bytes > untracked->last.bytes;
        watch->changed_mark = marks;
    }
    untracked->last = now;
    untracked->peak = max_untracked(untracked->peak, now);
}

void untracked_record_sample(struct untracked_monitor *watch, struct device_analysis *device,
                             const struct untracked_memory *sample, uint64_t marks)
{
    if (sample->bytes > INT64_MAX)
        return;
    if (!watch->sampled)
        untracked_init(watch, device);
    watch->sampled = true;
    record_sample(watch, device, *sample, marks);
}

void untracked_record_call(struct untracked_monitor *watch, struct device_analysis *device, const struct event *event,
                           uint64_t used_bytes, uint64_t marks)
{
    if (watch->sampled || watch->is_free_counter_unreliable || event->free_bytes == UNKNOWN ||
        get_event_defects(device))
        return;
    uint64_t ours_bytes = saturating_add(event->free_bytes, used_bytes);
    uint64_t bytes = saturating_subtract(device->label.gpu_bytes, ours_bytes);
    if (saturating_add(ours_bytes, ROUNDING_BYTES) >= device->label.limit_bytes) {
        if (!watch->simulated)
            return; /* the counter is what the limit leaves, and says nothing of the GPU */
        bytes = 0;
    }
    bytes = bytes < ROUNDING_BYTES ? 0 : vram_min(bytes, INT64_MAX) / VRAM_MIB * VRAM_MIB;
    uint64_t last_bytes = device->untracked.last.bytes;
    if (last_bytes != UNKNOWN &&
        saturating_subtract(bytes, last_bytes) + saturating_subtract(last_bytes, bytes) < ROUNDING_BYTES)
        return;
    device->untracked.inferred = true;
    record_sample(watch, device, (struct untracked_memory){bytes, UNKNOWN, UNKNOWN}, marks);
}

void untracked_summarize(const struct untracked_monitor *watch, struct device_analysis *device)
{
    struct untracked_history *untracked = &device->untracked;
    if (untracked->first.bytes == UNKNOWN)
        return;
    uint64_t risen_bytes = saturating_subtract(untracked->last.bytes, untracked->first.bytes);
    untracked->grows =
        risen_bytes >= (untracked->rises < REPEATED_RISES ? MORE_THAN_START_UP_BYTES : NOTABLE_RISE_BYTES);

    uint64_t duration_us = device->timed ? saturating_subtract(device->end.when.time_us, watch->first_time_us) : 0;
    untracked->bytes_per_second = untracked->grows && duration_us ? (double)risen_bytes * 1e6 / (double)duration_us : 0;

    /* Samples are rare, so the last one may be many steps old. */
    uint64_t marks = saturating_subtract(watch->changed_mark, watch->first_mark);
    double steps =
        device->mark_count > 1 ? (double)marks * (double)device->growth.steps / (double)(device->mark_count - 1) : 0;
    untracked->bytes_per_step = untracked->grows && steps > 1 ? (int64_t)((double)risen_bytes / steps) : 0;
}
