/* Follows one logical device through its events. */
#pragma once

#include "analysis/block_table.h"

#include "analysis/origins.h"
#include "analysis/steps.h"
#include "analysis/timeline.h"
#include "analysis/untracked.h"

struct tracker {
    struct device_analysis device;
    const struct analysis_options *options;
    struct origins *origins;
    struct block_table blocks;
    struct block_table regions;
    struct block_table earlier_peak; /* its owners, as blocks at made-up addresses */
    struct block_table abandoned;    /* at made-up addresses */
    struct owners owners;
    struct steps steps;
    struct sources sources;
    struct growth growth_at_failure, growth_at_end;
    struct untracked_monitor untracked;
    struct timeline timeline;
    uint64_t counted_bytes; /* live, with what --tag hides */
    uint64_t used_bytes;    /* the same after rounding */
    uint64_t graph_bytes;
    uint64_t region_bytes;
    uint64_t segment_count; /* allocated by a caching allocator whose own blocks are not logged */
    uint64_t first_segment_us, previous_segment_us, latest_segment_us;
    uint64_t release_count; /* frees, releases and trims */
    size_t pending_failure_count;
    uint64_t unowned_peak_bytes;        /* the part of the earlier peak that no owner has been given for */
    uint64_t threads[4];                /* a bit for each that has used it, by the low bits of its id */
    uint8_t size_numbers[SIZE_CLASSES]; /* in device.sizes, from 1 */
    bool selected;                      /* by --device and --rank */
    bool has_free_before_allocation;

    bool has_uncommitted_state; /* the peak and the timeline have not seen the latest state */
    bool has_untimed_calls;     /* some allocation or free had none */
    bool lost_tags;             /* some block may have had a tag that the log does not give */
    bool was_cleared;           /* so blocks that are listed now may have been counted already */
    bool changed;               /* since `device` was last brought up to date */
    bool peak_changed;
};

/* `earlier_steps` has the marks that came before the device's first event. */
struct tracker *tracker_create(const struct analysis_options *options, struct origins *origins,
                               const struct process *process, int id, const struct device_description *label,
                               const struct steps *earlier_steps);

void tracker_set_label(struct tracker *tracker, const struct device_description *label);

/* Brings `device` up to date. More events may follow. */
void tracker_publish(struct tracker *tracker);
void tracker_destroy(struct tracker *tracker);

/* The rest is in tracker_events.c. */

/* Any event with a device. False if live bytes would pass INT64_MAX, which no true log does. */
bool tracker_consume(struct tracker *tracker, const struct event *event);
void tracker_mark(struct tracker *tracker, const struct event *event, bool several_gpus);
void tracker_clear_blocks(struct tracker *tracker, const struct event *event);

/* A list of what exists is one state, and what is live halfway through it means nothing. This ends one. */
void tracker_commit_state(struct tracker *tracker);
