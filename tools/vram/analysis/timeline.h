/* A bounded history of one device. A bucket spans 2^shift positions and keeps its highest sample, so no peak is lost.
 * Only buckets with events exist, and neighbors merge when there are too many. */
#pragma once

#include "analysis/owners.h"

struct bucket {
    struct sample high;
    struct sample last;
};

/* Start from {0}, with the first four set. */
struct timeline {
    const struct device_analysis *device;
    const struct owners *owners;
    size_t max_buckets;
    size_t max_shares;

    struct bucket *closed;
    size_t closed_count;
    struct bucket open;
    bool is_open;
    unsigned shift;
    uint64_t high_number; /* rises whenever the open bucket gets a new high */

    /* So that a bucket need not look at every owner: the others are unchanged, and hold `others_bytes` at most. */
    struct owner **candidates;
    size_t candidate_count;
    uint64_t others_bytes;
};

/* Before an event changes anything. */
void timeline_advance(struct timeline *timeline, struct timestamp when);

/* Before an owner's live bytes change, since they may be needed as they were at the bucket's high. */
static inline void timeline_record_change(struct timeline *timeline, struct tracked_owner *owner)
{
    if (timeline->max_shares && !owner->is_candidate) {
        owner->is_candidate = true;
        APPEND(timeline->candidates, timeline->candidate_count, &owner->owner);
    }
    if (owner->saved_high != timeline->high_number) {
        owner->saved_high = timeline->high_number;
        owner->saved_bytes = owner->owner.live_bytes;
    }
}

/* Closes the open bucket, before owners change with no event to record. */
void timeline_close_bucket(struct timeline *timeline);

/* After the event. */
void timeline_record(struct timeline *timeline, const struct state *now);

/* The caller frees the array. Its shares hold until the next event. */
struct sample *timeline_get_samples(struct timeline *timeline, size_t *sample_count);
void timeline_clear(struct timeline *timeline);
