/* A new peak only increments a counter. An owner's usage at it is saved when that owner next changes, so no event costs
 * more than one lookup. */
#include "trace/peak.h"

#include "base/hash.h"
#include "trace/line.h"
#include "trace/stack.h"

#include <stdlib.h>
#include <utlist.h>

/* Each rotation sorts the owners, so their number is limited in proportion to a part's size. */
enum { PART_BYTES_PER_OWNER = 32 };

struct vram_owner_usage {
    struct owner_key {
        const struct vram_site *site;
        const struct vram_tag *tag;
    } key;
    struct vram_usage current;
    struct vram_usage at_peak;
    uint64_t peak_number; /* of `at_peak` */
    UT_hash_handle hh;
};

/* Of untracked memory. */
struct sample {
    size_t bytes;
    size_t own_bytes;
    uint64_t time_us;
};

struct vram_device_usage {
    struct vram_counters counters;
    struct vram_peak peak;
    uint64_t peak_number;
    struct vram_usage current;
    struct vram_owner_usage *owners;
    size_t max_owner_count; /* past it, a new owner is a site alone, with no stack or tag */
    struct sample highest, highest_own, latest;
    struct vram_device_usage *next;
};

struct vram_peaks {
    struct vram_device_usage *devices;
    size_t max_owner_count;
};

/* ---- Recording ---- */

static void record_sample(struct vram_device_usage *device, struct sample sample)
{
    device->latest = sample;
    if (sample.bytes > device->highest.bytes)
        device->highest = sample;
    if (sample.own_bytes != VRAM_UNKNOWN_BYTES && sample.own_bytes > device->highest_own.own_bytes)
        device->highest_own = sample;
}

static struct vram_device_usage *find_or_add_device(struct vram_peaks *peaks, int id)
{
    struct vram_device_usage *device;
    LL_SEARCH_SCALAR(peaks->devices, device, peak.device_id, id);
    if (!device && (device = calloc(1, sizeof *device))) {
        device->peak.device_id = id;
        device->max_owner_count = peaks->max_owner_count;
        LL_APPEND(peaks->devices, device);
    }
    return device;
}

struct vram_device_usage *vram_peaks_record(struct vram_peaks *peaks, const struct vram_event *event, uint64_t time_us)
{
    enum vram_event_kind kind = event->kind;
    struct vram_device_usage *device =
        kind == VRAM_EVENT_MARK || kind == VRAM_EVENT_JOB ? NULL : find_or_add_device(peaks, event->counters.device_id);
    if (!device)
        return NULL;
    device->peak.reserved_bytes = vram_max(device->peak.reserved_bytes, event->counters.reserved_bytes);
    device->peak.allocations += kind == VRAM_EVENT_ALLOCATE;
    if (kind == VRAM_EVENT_FAILURE)
        device->peak.failures += !event->oom_info->quiet;
    else if (kind == VRAM_EVENT_UNTRACKED)
        record_sample(device, (struct sample){event->bytes, event->own_bytes, time_us});
    else if (kind != VRAM_EVENT_TAG)
        device->counters = event->counters;
    return device;
}

const struct vram_counters *vram_peaks_get_counters(const struct vram_device_usage *device)
{
    return &device->counters;
}

static struct vram_owner_usage *find_owner(const struct vram_device_usage *device, struct owner_key key, unsigned *hash)
{
    struct vram_owner_usage *owner;
    *hash = vram_hash_pointers((const void *[]){key.site, key.tag}, 2);
    HASH_FIND_BYHASHVALUE(hh, device->owners, &key, sizeof key, *hash, owner);
    return owner;
}

static struct vram_owner_usage *find_or_add_owner(struct vram_device_usage *device, struct owner_key key)
{
    unsigned hash;
    struct vram_owner_usage *owner = find_owner(device, key, &hash);
    if (!owner && HASH_COUNT(device->owners) >= device->max_owner_count) {
        key = (struct owner_key){key.site ? key.site->without_stack : NULL, NULL};
        owner = find_owner(device, key, &hash);
    }
    if (owner || !(owner = calloc(1, sizeof *owner)))
        return owner;
    owner->key = key;
    HASH_ADD_BYHASHVALUE(hh, device->owners, key, sizeof key, hash, owner);
    if (!owner->hh.tbl) {
        free(owner);
        return NULL;
    }
    vram_tag_retain(key.tag);
    return owner;
}

static void save_usage_at_peak(const struct vram_device_usage *device, struct vram_owner_usage *owner)
{
    if (owner->peak_number != device->peak_number)
        owner->at_peak = owner->current;
    owner->peak_number = device->peak_number;
}

struct vram_owner_usage *vram_peaks_add_block(struct vram_device_usage *device, const struct vram_allocation *block,
                                              uint64_t time_us)
{
    struct vram_owner_usage *owner = find_or_add_owner(device, (struct owner_key){block->site, block->tag});
    if (owner) {
        save_usage_at_peak(device, owner);
        owner->current.bytes += block->bytes;
        owner->current.blocks++;
    }
    device->current.bytes += block->bytes;
    device->current.blocks++;
    if (device->current.bytes > device->peak.live.bytes) {
        device->peak.live = device->current;
        device->peak.time_us = time_us;
        device->peak_number++;
    }
    return owner;
}

void vram_peaks_remove_block(struct vram_device_usage *device, struct vram_owner_usage *owner, size_t bytes)
{
    if (owner) {
        save_usage_at_peak(device, owner);
        owner->current.bytes -= bytes;
        owner->current.blocks--;
    }
    device->current.bytes -= bytes;
    device->current.blocks--;
}

/* ---- Creating and clearing ---- */

/* Brings every owner's `at_peak` up to date, and removes those that have no blocks then or now. */
static void update_owners(struct vram_device_usage *device, bool keep_current, bool keep_peak)
{
    struct vram_owner_usage *owner, *next;
    HASH_ITER (hh, device->owners, owner, next) {
        save_usage_at_peak(device, owner);
        owner->current = keep_current ? owner->current : (struct vram_usage){0};
        if (owner->current.blocks || (keep_peak && owner->at_peak.blocks))
            continue;
        // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it does not see HASH_DEL unlink an owner
        HASH_DEL(device->owners, owner);
        vram_tag_release(owner->key.tag);
        free(owner);
    }
}

struct vram_peaks *vram_peaks_create(size_t part_limit_bytes)
{
    struct vram_peaks *peaks = calloc(1, sizeof *peaks);
    if (peaks)
        peaks->max_owner_count = part_limit_bytes / PART_BYTES_PER_OWNER;
    return peaks;
}

void vram_peaks_forget_live(struct vram_peaks *peaks)
{
    for (struct vram_device_usage *device = peaks->devices; device; device = device->next) {
        update_owners(device, false, true);
        device->current = (struct vram_usage){0};
    }
}

void vram_peaks_destroy(struct vram_peaks *peaks)
{
    struct vram_device_usage *device, *next;
    LL_FOREACH_SAFE (peaks ? peaks->devices : NULL, device, next) {
        update_owners(device, false, false);
        free(device);
    }
    free(peaks);
}

/* ---- Listing ---- */

static int compare_largest_first(const struct vram_owner_usage *a, const struct vram_owner_usage *b)
{
    return (a->at_peak.bytes < b->at_peak.bytes) - (a->at_peak.bytes > b->at_peak.bytes);
}

static void list_owners(struct vram_batch *batch, struct vram_device_usage *device, size_t capacity_bytes)
{
    update_owners(device, true, true);
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it does not see HASH_DEL unlink an owner
    HASH_SORT(device->owners, compare_largest_first);
    int id = device->peak.device_id;
    for (const struct vram_owner_usage *owner = device->owners; owner && owner->at_peak.blocks;
         owner = owner->hh.next) {
        const struct vram_site *site = owner->key.site;
        char *cursor = vram_batch_get_cursor(batch);
        char *end = vram_format_peak_owner(cursor, id, owner->at_peak, owner->key.tag, site);
        if (site && (size_t)(end - cursor) > capacity_bytes / 4) /* a stack must not displace the next owners */
            end = vram_format_peak_owner(cursor, id, owner->at_peak, owner->key.tag, site->without_stack);
        if ((size_t)(end - cursor) > capacity_bytes)
            return;
        capacity_bytes -= (size_t)(end - cursor);
        vram_batch_commit(batch, end);
    }
}

static void list_samples(struct vram_batch *batch, const struct vram_device_usage *device)
{
    bool is_own_first = device->highest_own.time_us < device->highest.time_us;
    const struct sample samples[] = {{0},
                                     is_own_first ? device->highest_own : device->highest,
                                     is_own_first ? device->highest : device->highest_own,
                                     device->latest};
    for (size_t i = 1; i < VRAM_COUNT(samples); i++) {
        struct vram_event event = {.kind = VRAM_EVENT_UNTRACKED,
                                   .counters.device_id = device->peak.device_id,
                                   .bytes = samples[i].bytes,
                                   .own_bytes = samples[i].own_bytes};
        struct vram_stamp stamp = {.time_us = samples[i].time_us};
        if (memcmp(&samples[i], &samples[i - 1], sizeof *samples) != 0)
            vram_batch_commit(batch, vram_format_event(vram_batch_get_cursor(batch),
                                                       &(struct vram_formatter){.level = 1}, &event, &stamp));
    }
}

void vram_peaks_list(struct vram_peaks *peaks, struct vram_batch *batch, size_t owners_bytes)
{
    size_t device_count = 0;
    struct vram_device_usage *device;
    LL_COUNT(peaks->devices, device, device_count);
    LL_FOREACH (peaks->devices, device) {
        vram_batch_commit(batch, vram_format_peak(vram_batch_get_cursor(batch), &device->peak));
        list_owners(batch, device, owners_bytes / device_count);
        list_samples(batch, device);
    }
}
