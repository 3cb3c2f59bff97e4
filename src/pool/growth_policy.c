#include "pool/internal.h"

#define MAX_SMALL_BYTES (512 * VRAM_KIB)
/* Under high pressure: the largest region that is shared, and the smallest request that gets its own. */
#define MAX_SHARED_REGION_BYTES (64 * VRAM_MIB)
#define MIN_OWN_REGION_BYTES (32 * VRAM_MIB)
/* In a pool that never releases, each region for a request under half of this doubles the pool, up to this size. */
#define MAX_DOUBLING_REGION_BYTES (128 * VRAM_MIB)

/* Fractions of the reserved bytes. Regions grow with the pool, so their number grows with its logarithm. */
enum { SMALL_REGION_DIVISOR = 256, LARGE_REGION_DIVISOR = 32 };

/* Fractions of peak use. */
enum {
    SYNCHRONIZE_DIVISOR = 64,   /* is freed between two synchronizations */
    IDLE_DIVISOR = 32,          /* may always stay idle */
    MIN_SLACK_DIVISOR = 32,     /* is at least added to the target size */
    MAX_SLACK_DIVISOR = 2,      /* is at most added to it, before any overflow */
    OVERFLOW_DIVISOR = 16,      /* is added at each overflow */
    END_PLACEMENT_DIVISOR = 32, /* see vram_get_placement */
    PEAK_RISE_DIVISOR = 128,    /* a smaller rise is ignored */
    GRADUAL_RISE_DIVISOR = 32,  /* see handle_peak_rise */
};

enum { MAX_CARRIED_OVERFLOW_COUNT = 4 };
enum { MAX_MERGE_COUNT = 3 }; /* at one level of peak use, since merged regions can split again in each pass */

/* Fractions of the capacity, which is what the pool could reserve. */
enum {
    LOW_PRESSURE_DIVISOR = 3,  /* pressure is high once the peak use or the reserved bytes exceed this */
    SHARED_REGION_DIVISOR = 4, /* the largest region that is shared under low pressure */
};

static size_t get_capacity(const struct vram_pool *pool)
{
    return pool->stats.reserved_bytes + vram_pool_get_headroom(pool);
}

void vram_growth_policy_init(struct vram_pool *pool, size_t max_idle_bytes)
{
    pool->policy = (struct vram_growth_policy){
        .max_small_bytes = pool->label.growth ? MAX_SMALL_BYTES : 0,
        .max_large_bytes = SIZE_MAX,
        .min_end_placed_bytes = SIZE_MAX,
        .max_idle_bytes = max_idle_bytes,
    };
    vram_growth_policy_update(pool);
}

/* After a gradual rise, as in a loop that accumulates results, the program still counts as repeating itself. */
static void handle_peak_rise(struct vram_hysteresis *hysteresis, size_t peak_bytes)
{
    struct vram_hysteresis previous = *hysteresis;
    *hysteresis = (struct vram_hysteresis){.peak_bytes = peak_bytes};
    if (peak_bytes > previous.peak_bytes + previous.peak_bytes / GRADUAL_RISE_DIVISOR)
        return;
    hysteresis->released_bytes = previous.released_bytes;
    hysteresis->keeps_target = previous.keeps_target;
    hysteresis->retained_bytes = previous.retained_bytes;
    if (previous.retained_bytes > peak_bytes / 2) /* or else one buffer is growing, which more slack would not help */
        hysteresis->overflow_count = vram_min(previous.overflow_count, MAX_CARRIED_OVERFLOW_COUNT);
}

void vram_growth_policy_update(struct vram_pool *pool)
{
    struct vram_growth_policy *policy = &pool->policy;
    size_t capacity = get_capacity(pool), peak_bytes = pool->peak_used_bytes;
    /* The fuller the pool, the sooner a free synchronizes, so that an allocation does not have to. */
    policy->max_unsynchronized_bytes = vram_min(vram_max(peak_bytes / SYNCHRONIZE_DIVISOR, MAX_SMALL_BYTES),
                                                (capacity - pool->used_bytes) / SYNCHRONIZE_DIVISOR);
    if (peak_bytes > policy->hysteresis.peak_bytes + policy->hysteresis.peak_bytes / PEAK_RISE_DIVISOR)
        handle_peak_rise(&policy->hysteresis, peak_bytes);
    if (!policy->hysteresis.keeps_target)
        policy->hysteresis.peak_reserved_bytes =
            vram_max(policy->hysteresis.peak_reserved_bytes, pool->stats.reserved_bytes);
    if (!pool->label.growth || pool->provider->is_paging)
        return; /* one fixed region, or pages, which a block cannot retain unless it is in them */

    policy->is_high_pressure = vram_max(pool->stats.reserved_bytes, peak_bytes) > capacity / LOW_PRESSURE_DIVISOR;
    size_t shared_bytes =
        policy->is_high_pressure ? 0 : vram_min(capacity / SHARED_REGION_DIVISOR, policy->max_idle_bytes);
    shared_bytes = vram_max(shared_bytes, vram_min(MAX_SHARED_REGION_BYTES, capacity / 8 + 1));
    policy->max_large_bytes = vram_round_up(shared_bytes, VRAM_DRIVER_PAGE_BYTES);
    policy->min_end_placed_bytes = policy->is_high_pressure ? SIZE_MAX : peak_bytes / END_PLACEMENT_DIVISOR;
}

/* The size to regrow to and to keep, or 0 while the program has not been seen to repeat itself. It starts at what the
 * pool needed until then, and rises without bound with the overflows, so every loop stops calling the driver unless it
 * runs out of memory. */
static size_t get_target_bytes(const struct vram_pool *pool)
{
    const struct vram_hysteresis *hysteresis = &pool->policy.hysteresis;
    size_t peak_bytes = pool->peak_used_bytes;
    if (!hysteresis->keeps_target && (!hysteresis->released_bytes || hysteresis->released_bytes < peak_bytes))
        return 0;
    size_t needed_bytes = vram_min(hysteresis->peak_reserved_bytes, peak_bytes + peak_bytes / MAX_SLACK_DIVISOR);
    return vram_max(needed_bytes, peak_bytes + peak_bytes / MIN_SLACK_DIVISOR) +
           (peak_bytes / OVERFLOW_DIVISOR + VRAM_DRIVER_PAGE_BYTES) * hysteresis->overflow_count;
}

/* A region that later requests of other sizes can reuse. Idle memory that cannot serve a request means that the
 * sizes are rising: of one big block if it exceeds the peak use, or else of many smaller ones. */
static size_t get_reusable_region_bytes(const struct vram_pool *pool, size_t request_bytes)
{
    size_t peak_bytes = vram_max(pool->peak_used_bytes, pool->used_bytes + request_bytes);
    size_t idle_bytes = vram_pool_get_idle_bytes(pool);
    size_t bytes = idle_bytes > peak_bytes ? vram_min(3 * request_bytes, peak_bytes / 2 * 3) : 0;
    if (idle_bytes > peak_bytes / 6 && request_bytes < peak_bytes / 8)
        bytes = vram_max(bytes, peak_bytes / 4);
    if (request_bytes < MAX_DOUBLING_REGION_BYTES / 2)
        bytes = vram_max(bytes, vram_min(pool->stats.reserved_bytes, MAX_DOUBLING_REGION_BYTES));
    return bytes;
}

size_t vram_growth_policy_plan_growth(struct vram_pool *pool, const struct vram_search_params *params)
{
    struct vram_growth_policy *policy = &pool->policy;
    size_t reserved_bytes = pool->stats.reserved_bytes, target_bytes = get_target_bytes(pool);
    size_t low_pressure_bytes =
        policy->is_high_pressure ? 0 : vram_saturating_sub(get_capacity(pool) / LOW_PRESSURE_DIVISOR, reserved_bytes);
    bool is_small = params->size_class == VRAM_CLASS_SMALL;
    policy->hysteresis.keeps_target |= target_bytes != 0;
    if (params->size_class == VRAM_CLASS_HUGE ||
        (params->bytes >= MIN_OWN_REGION_BYTES && params->bytes > low_pressure_bytes))
        return vram_round_up(params->bytes, VRAM_DRIVER_PAGE_BYTES);

    /* A size that has been requested once is likely to be requested again, so the region is a multiple of it. */
    size_t unit = is_small ? VRAM_DRIVER_PAGE_BYTES : vram_round_up(params->bytes, params->offset_mask + 1);
    size_t share_bytes = reserved_bytes / (is_small ? SMALL_REGION_DIVISOR : LARGE_REGION_DIVISOR);
    size_t bytes = vram_round_up(vram_max(vram_min(share_bytes, policy->max_idle_bytes), 1), unit);
    if (!is_small && policy->max_idle_bytes == SIZE_MAX) {
        bool will_release = policy->has_synchronizing_frees || params->stream == VRAM_ALL_STREAMS;
        size_t planned_bytes = will_release ? vram_saturating_sub(target_bytes, reserved_bytes)
                                            : get_reusable_region_bytes(pool, params->bytes);
        bytes = vram_max(bytes, vram_min(planned_bytes, low_pressure_bytes / unit * unit));
    }
    return vram_round_up(vram_max(vram_min(bytes, policy->max_large_bytes), unit), VRAM_DRIVER_PAGE_BYTES);
}

enum vram_size_class vram_growth_policy_classify_region(const struct vram_pool *pool,
                                                        const struct vram_search_params *params)
{
    bool is_unshared =
        params->bytes > MAX_SHARED_REGION_BYTES && pool->stats.reserved_bytes + params->bytes > get_capacity(pool) / 2;
    return is_unshared ? VRAM_CLASS_HUGE : params->size_class;
}

size_t vram_growth_policy_plan_release(struct vram_pool *pool)
{
    struct vram_growth_policy *policy = &pool->policy;
    size_t reserved_bytes = pool->stats.reserved_bytes;
    policy->has_synchronizing_frees = true;
    policy->hysteresis.retained_bytes = pool->used_bytes;
    if (policy->max_idle_bytes != SIZE_MAX)
        return pool->used_bytes + policy->max_idle_bytes;
    if (!pool->label.growth || pool->provider->is_paging || reserved_bytes <= MAX_SHARED_REGION_BYTES)
        return reserved_bytes;
    size_t idle_bytes = pool->peak_used_bytes / IDLE_DIVISOR + VRAM_DRIVER_PAGE_BYTES;
    if (!policy->hysteresis.keeps_target)
        return pool->used_bytes + idle_bytes;

    size_t unused_bytes = 0, unused_count = 0; /* of regions that can be merged */
    bool has_unused_region = false;
    for (const struct vram_region *region = pool->heap.regions; region; region = region->next) {
        if (!vram_region_is_free(region))
            continue;
        has_unused_region = true;
        if (region->size_class != VRAM_CLASS_SMALL) {
            unused_bytes += region->bytes;
            unused_count++;
        }
    }
    size_t max_bytes = get_target_bytes(pool) + idle_bytes;
    policy->hysteresis.overflow_count += has_unused_region && reserved_bytes > max_bytes;
    /* Several unused regions are all released, so that the next growth replaces them with one. */
    bool should_merge = unused_count > 1 && !policy->is_high_pressure && unused_bytes <= policy->max_large_bytes &&
                        policy->hysteresis.merge_count < MAX_MERGE_COUNT;
    policy->hysteresis.merge_count += should_merge;
    return should_merge ? reserved_bytes - unused_bytes : max_bytes;
}
