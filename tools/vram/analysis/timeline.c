#include "analysis/timeline.h"

#include "analysis/arithmetic.h"

enum { MIN_BUCKETS = 4 };

static bool is_same_bucket(const struct timeline *timeline, struct timestamp a, struct timestamp b)
{
    return (get_timeline_position(timeline->device, a) ^ get_timeline_position(timeline->device, b)) >>
               timeline->shift ==
           0;
}

/* Keeps the sample's shares sorted, and drops the smallest once there are enough. */
static void insert_share(struct sample *sample, size_t max_shares, struct share share)
{
    size_t at = sample->share_count;
    if (!share.bytes || (at == max_shares && share.bytes <= sample->shares[at - 1].bytes))
        return;
    if (at < max_shares)
        APPEND(sample->shares, sample->share_count, share);
    for (at = sample->share_count - 1; at > 0 && sample->shares[at - 1].bytes < share.bytes; at--)
        sample->shares[at] = sample->shares[at - 1];
    sample->shares[at] = share;
}

static bool exceeds_other_owners(const struct timeline *timeline, const struct sample *sample)
{
    bool is_full = sample->share_count == timeline->max_shares;
    return timeline->others_bytes <= (is_full ? sample->shares[sample->share_count - 1].bytes : 0);
}

static void insert_candidates(struct timeline *timeline)
{
    timeline->open.high.share_count = timeline->open.last.share_count = 0;
    for (size_t i = 0; i < timeline->candidate_count; i++) {
        struct owner *owner = timeline->candidates[i];
        bool changed_since_high = get_tracked_owner(owner)->saved_high == timeline->high_number;
        uint64_t bytes_at_high = changed_since_high ? get_tracked_owner(owner)->saved_bytes : owner->live_bytes;
        insert_share(&timeline->open.high, timeline->max_shares, (struct share){owner, bytes_at_high});
        insert_share(&timeline->open.last, timeline->max_shares, (struct share){owner, owner->live_bytes});
    }
}

static int compare_by_size_descending(const void *a, const void *b)
{
    const struct owner *first = *(struct owner *const *)a, *second = *(struct owner *const *)b;
    int order = compare_numbers(second->live_bytes, first->live_bytes);
    return order ? order : compare_numbers(first->index, second->index);
}

static void drop_small_candidates(struct timeline *timeline)
{
    size_t kept = 4 * timeline->max_shares + timeline->owners->count / 32;
    if (timeline->candidate_count <= 2 * kept)
        return;
    qsort((void *)timeline->candidates, timeline->candidate_count, sizeof *timeline->candidates,
          compare_by_size_descending);
    timeline->others_bytes = vram_max(timeline->others_bytes, timeline->candidates[kept]->live_bytes);
    while (timeline->candidate_count > kept)
        get_tracked_owner(timeline->candidates[--timeline->candidate_count])->is_candidate = false;
}

static void record_shares(struct timeline *timeline)
{
    if (!timeline->max_shares)
        return;
    insert_candidates(timeline);
    if (!exceeds_other_owners(timeline, &timeline->open.high) ||
        !exceeds_other_owners(timeline, &timeline->open.last)) {
        for (size_t i = 0; i < timeline->owners->count; i++)
            if (timeline->owners->all[i]->live_bytes)
                timeline_record_change(timeline, get_tracked_owner(timeline->owners->all[i]));
        timeline->others_bytes = 0;
        insert_candidates(timeline);
    }
    drop_small_candidates(timeline);
}

static void merge_buckets(struct bucket *earlier, const struct bucket *later)
{
    uint64_t peak_reserved = max_known(earlier->high.reserved_bytes, later->high.reserved_bytes);
    struct untracked_memory peak_untracked = max_untracked(earlier->high.untracked, later->high.untracked);
    bool later_is_higher = later->high.live_bytes > earlier->high.live_bytes;
    free(later_is_higher ? earlier->high.shares : later->high.shares);
    free(earlier->last.shares);
    if (later_is_higher)
        earlier->high = later->high;
    earlier->high.reserved_bytes = peak_reserved;
    earlier->high.untracked = peak_untracked;
    earlier->last = later->last;
}

/* `closed` has capacity for it. */
static void append_bucket(struct timeline *timeline, struct bucket bucket)
{
    struct bucket *end = timeline->closed + timeline->closed_count;
    if (timeline->closed_count && is_same_bucket(timeline, end[-1].last.when, bucket.last.when))
        merge_buckets(end - 1, &bucket);
    else
        timeline->closed[timeline->closed_count++] = bucket;
}

void timeline_close_bucket(struct timeline *timeline)
{
    if (!timeline->is_open)
        return;
    record_shares(timeline);
    timeline->closed = reserve_array_slot(timeline->closed, timeline->closed_count, sizeof *timeline->closed);
    append_bucket(timeline, timeline->open);
    timeline->is_open = false;

    while (timeline->closed_count > vram_max(timeline->max_buckets, MIN_BUCKETS)) {
        size_t count = timeline->closed_count;
        timeline->closed_count = 0;
        timeline->shift++;
        for (size_t i = 0; i < count; i++)
            append_bucket(timeline, timeline->closed[i]);
    }
}

void timeline_advance(struct timeline *timeline, struct timestamp when)
{
    if (timeline->is_open && !is_same_bucket(timeline, timeline->open.last.when, when))
        timeline_close_bucket(timeline);
}

void timeline_record(struct timeline *timeline, const struct state *now)
{
    if (!timeline->max_buckets)
        return;
    struct bucket *open = &timeline->open;
    uint64_t peak_reserved = timeline->is_open ? open->high.reserved_bytes : UNKNOWN;
    struct untracked_memory untracked = timeline->device->untracked.last;
    struct untracked_memory peak_untracked =
        timeline->is_open ? max_untracked(open->high.untracked, untracked) : untracked;
    open->last = (struct sample){now->when, now->live_bytes, now->reserved_bytes, untracked, NULL, 0};
    if (!timeline->is_open || now->live_bytes > open->high.live_bytes) {
        open->high = open->last;
        timeline->high_number++;
    }
    open->high.reserved_bytes = max_known(peak_reserved, now->reserved_bytes);
    open->high.untracked = peak_untracked;
    timeline->is_open = true;
}

static bool is_same_sample(const struct sample *a, const struct sample *b)
{
    return a->when.event == b->when.event && a->live_bytes == b->live_bytes && a->reserved_bytes == b->reserved_bytes &&
           a->untracked.bytes == b->untracked.bytes;
}

/* Blocks that are older than the log have no time, and are drawn where it starts. */
static void backfill_sample_times(struct sample *samples, size_t count)
{
    for (size_t i = count; i-- > 1;)
        samples[i - 1].when.time_us = known_or(samples[i - 1].when.time_us, samples[i].when.time_us);
}

struct sample *timeline_get_samples(struct timeline *timeline, size_t *sample_count)
{
    timeline_close_bucket(timeline);
    struct sample *samples = allocate_zeroed(2 * timeline->closed_count, sizeof *samples);
    size_t count = 0;
    for (size_t i = 0; i < timeline->closed_count; i++) {
        const struct bucket *bucket = &timeline->closed[i];
        samples[count++] = bucket->high;
        if (!is_same_sample(&bucket->high, &bucket->last))
            samples[count++] = bucket->last;
    }
    if (timeline->device->timed)
        backfill_sample_times(samples, count);
    *sample_count = count;
    return samples;
}

void timeline_clear(struct timeline *timeline)
{
    for (size_t i = 0; i < timeline->closed_count; i++) {
        free(timeline->closed[i].high.shares);
        free(timeline->closed[i].last.shares);
    }
    free(timeline->closed);
    free((void *)timeline->candidates);
}
