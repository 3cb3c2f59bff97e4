/* Events as text; docs/log-format.md gives the grammar. Each function writes whole lines at `cursor`, with their
 * newlines and no terminator, and returns where they end. The buffer must have VRAM_LINES_MAX bytes. */
#pragma once

#include "trace/event.h"

enum {
    VRAM_NUMERIC_FIELDS_MAX = 2048, /* all of an event but its tag, site and stack */
    VRAM_LINES_MAX = VRAM_NUMERIC_FIELDS_MAX + VRAM_ESCAPED_MAX + VRAM_SITE_FIELDS_MAX
};

enum { VRAM_DETAILED_LEVEL = 2 };

/* Does the event's line have a time and a site? Level 1 leaves them out of allocations and frees. */
VRAM_INLINE bool vram_is_detailed(const struct vram_event *event, int level)
{
    return level >= VRAM_DETAILED_LEVEL || (event->kind != VRAM_EVENT_ALLOCATE && event->kind != VRAM_EVENT_FREE);
}

/* When and where an event happened. */
struct vram_stamp {
    uint64_t time_us; /* since the run's start */
    uint32_t thread;
    bool main_thread;
};

struct vram_digits {
    uint64_t number;
    size_t length; /* 0 at first */
    char text[24];
};

/* Start from {.level = N}. It keeps the digits of the numbers that tend to repeat. */
struct vram_formatter {
    int level;
    struct vram_digits free, total, size, thread, reserved;
};

/* Writes nothing for an event that the level leaves out. */
char *vram_format_event(char *cursor, struct vram_formatter *formatter, const struct vram_event *event,
                        const struct vram_stamp *stamp);

char *vram_format_region(char *cursor, int device_id, const void *base, size_t bytes, enum vram_block_kind kind);
/* `blocks` is 1, unless `block` is the sum of several. */
char *vram_format_live(char *cursor, const struct vram_counters *now, const struct vram_allocation *block,
                       size_t blocks);

struct vram_usage {
    size_t bytes;
    size_t blocks;
};

struct vram_peak {
    int device_id;
    struct vram_usage live;
    uint64_t time_us;
    size_t reserved_bytes;
    uint64_t allocations;
    uint64_t failures;
};

char *vram_format_peak(char *cursor, const struct vram_peak *peak);
char *vram_format_peak_owner(char *cursor, int device_id, struct vram_usage usage, const struct vram_tag *tag,
                             const struct vram_site *site);

/* Adds the Process key to each line in [start, end), for a stream that other processes may share. */
char *vram_append_process_key(char *start, char *end, uint64_t run_id);

const char *vram_cause_name(enum vram_cause cause);
/* Was it the device's fixed reservation, rather than the request itself, that could not be had? */
bool vram_reservation_failed(const struct vram_oom_info *oom_info, const struct vram_device_label *device);
