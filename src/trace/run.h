/* A run's identity and devices, and the lines that open and close its log. */
#pragma once

#include "config/settings.h"
#include "trace/batch.h"
#include "trace/event.h"
#include "trace/module.h"

#include <time.h>

enum { VRAM_US_PER_SECOND = 1000000 };

static inline uint64_t vram_clock_us(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * VRAM_US_PER_SECOND + (uint32_t)now.tv_nsec / 1000;
}

struct vram_run {
    uint64_t id;
    uint64_t start_epoch_us;
    uint64_t start_monotonic_us;
};

struct vram_run vram_run_begin(void);
struct vram_run vram_run_resume(uint64_t id, uint64_t start_epoch_us); /* after an exec */

/* Records the settings in effect, and clears the devices. */
void vram_run_prepare(const struct vram_settings *settings);
void vram_run_set_preloaded(void);
void vram_run_add_device(const struct vram_device_label *device); /* a known id is ignored */
int vram_run_count_devices(void);
const struct vram_device_label *vram_run_find_device(int id); /* NULL if there is none */

struct vram_header {
    struct vram_run run;
    int level;
    uint64_t part;
    bool buffered;
    bool dump;
    bool summed; /* see vram_live_plan_list */
    bool gap;
    bool truncated;
};

/* These format as those of line.h do. The trailer needs only VRAM_TRAILER_MAX bytes. */
enum { VRAM_LINES_UNKNOWN = -1, VRAM_ENDED_BY_EXEC = -2, VRAM_TRAILER_MAX = 80 };
char *vram_format_header(char *cursor, const struct vram_header *header);
char *vram_format_device(char *cursor, int index);
char *vram_format_trailer(char *cursor, uint64_t run_id, int64_t line_count);

void vram_batch_add_header(struct vram_batch *batch, const struct vram_header *header); /* with devices and modules */
void vram_batch_add_modules(struct vram_batch *batch);
