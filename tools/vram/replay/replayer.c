#include "replay/replayer.h"

#include "cli/progress.h"
#include "cli/terminal.h"
#include "cuda/simulated.h"
#include "memory/limit.h"
#include "pool/inspect.h"
#include "replay/external.h"
#include "replay/framework_cache.h"
#include "runtime/runtime.h"
#include "runtime/shared_pages.h"
#include "trace/line.h"
#include "util/memory.h"
#include "vram_adapters.h"

#include <stdlib.h>

enum {
    CALLS_BETWEEN_PROGRESS = 1 << 16,
    MAX_BUSY_STREAMS = 128, /* the most kernels that a GPU runs at once */
};

struct replayed_block {
    void *pointer; /* from the pool */
    uint64_t external_id;
    struct cache_block *cached;
};

struct replayer {
    const struct trace *trace;
    enum replay_mode mode;
    struct replay_result *result;
    size_t call_index;
    vram_device *device;
    struct vram_pool *pool;
    struct replayed_block *blocks; /* by slot */
    enum routing routing;
    vram_stats external_stats; /* its peaks include the pool's */
    struct framework_caches caches;
    uint32_t segment_count;
    uint64_t small_segment_bytes;
    uint64_t retried_failure_count; /* of a cache, which then released its unused segments */
};

static struct randomness {
    unsigned lag;
    unsigned short state[3];
} randomness;

static bool draw_one_in(unsigned count)
{
    return count && nrand48(randomness.state) % count == 0;
}

static bool query_stream(void)
{
    return !randomness.lag || draw_one_in(randomness.lag);
}

/* A simulated GPU only compares handles; 1 and 2 are CUDA's own. A capture gets a handle on which nothing is freed.
 * Each busy stream costs the pool a free list, so where streams lag, further ones share a handle. */
static vram_stream get_stream_handle(struct call call, bool is_capture)
{
    uintptr_t index = randomness.lag ? call.stream % MAX_BUSY_STREAMS + 1 : call.stream;
    return call.stream <= LEGACY_STREAM ? NULL : (vram_stream)(index << 4 | is_capture);
}

/* cudaMalloc keeps the driver's alignment when it is pooled, and cudaFree synchronizes. */
static bool is_from_cuda_call(struct call call)
{
    return call.no_wait || (call.is_external && !call.cache);
}

static void free_block(struct replayer *replayer, struct replayed_block *block, struct call call)
{
    if (block->cached)
        cache_free_block(&replayer->caches, block->cached);
    else if (block->external_id)
        free_external(block->external_id);
    else if (call.synchronized || (call.stream == SYNCHRONOUS_CALL && is_from_cuda_call(call)))
        vram_free_and_wait_at(block->pointer, __FILE__, __LINE__);
    else if (call.stream == SYNCHRONOUS_CALL)
        vram_free(block->pointer);
    else
        vram_free_async(block->pointer, get_stream_handle(call, false));
    *block = (struct replayed_block){0};
}

/* Returns NULL on success. */
static const struct vram_oom_info *allocate_from_pool(struct replayer *replayer, void **pointer, struct call call)
{
    unsigned synchronous_flags = is_from_cuda_call(call) ? VRAM_PAGE_ALIGNED : 0;
    vram_request request = {
        .bytes = call.bytes,
        .alignment = call.alignment_log2 ? (size_t)1 << call.alignment_log2 : 0,
        .device = replayer->device,
        .stream = get_stream_handle(call, replayer->trace->timing.as_captures),
        .flags = VRAM_QUIET | (call.stream == SYNCHRONOUS_CALL ? synchronous_flags : VRAM_ASYNC),
    };
    if (draw_one_in(replayer->trace->timing.synchronization_interval))
        vram_pool_synchronize(replayer->pool);
    if (vram_allocate(pointer, &request) == VRAM_OK)
        return NULL;
    if (!vram_get_last_oom())
        exit_out_of_memory();
    return vram_get_last_oom();
}

static void update_external_peaks(struct replayer *replayer)
{
    vram_stats *stats = &replayer->external_stats;
    struct vram_pool_usage usage = vram_pool_get_usage(replayer->pool);
    size_t charged_bytes = vram_limit_get_charged_bytes(vram_pool_get_provider(replayer->pool)->limit);
    stats->peak_live_bytes = vram_max(stats->peak_live_bytes, usage.live_bytes + usage.external_bytes);
    stats->peak_reserved_bytes = vram_max(stats->peak_reserved_bytes, charged_bytes);
}

static bool bypasses_pool(const struct replayer *replayer, struct call call)
{
    return call.is_external &&
           (replayer->routing == ROUTE_AS_LOGGED || (replayer->routing == ROUTE_POOLABLE_TO_POOL && !call.is_poolable));
}

/* A failure that is not `is_final` will be retried. */
static void allocate_block(struct replayer *replayer, struct replayed_block *block, struct call call, uint32_t number,
                           bool is_final)
{
    struct vram_oom_info external_oom_info;
    const struct vram_oom_info *oom_info;
    if (bypasses_pool(replayer, call)) {
        block->external_id = allocate_external(replayer->pool, call, number, &external_oom_info);
        oom_info = block->external_id ? NULL : &external_oom_info;
        replayer->external_stats.allocations += !oom_info;
        replayer->external_stats.failures += oom_info != NULL;
    } else {
        oom_info = allocate_from_pool(replayer, &block->pointer, call);
    }
    if (replayer->trace->has_external && replayer->routing != ROUTE_ALL_TO_POOL)
        update_external_peaks(replayer);

    struct replay_result *result = replayer->result;
    replayer->retried_failure_count += oom_info && !is_final;
    if (oom_info && is_final && !result->cause) {
        struct vram_text reason = vram_text_init(result->reason, sizeof result->reason);
        vram_text_append_reason(&reason, oom_info);
        result->cause = vram_cause_name(oom_info->cause);
        result->failed_call = replayer->call_index;
    }
}

/* Small segments are taken to fill the driver's pages in order. */
static void reserve_segment(void *context, void **segment, uint64_t bytes, bool is_final)
{
    struct replayer *replayer = context;
    uint64_t page = replayer->trace->page_count + replayer->small_segment_bytes / VRAM_DRIVER_PAGE_BYTES;
    replayer->small_segment_bytes += bytes <= VRAM_DRIVER_PAGE_BYTES / 2 ? bytes : 0;
    struct replayed_block block = {0};
    allocate_block(replayer, &block, (struct call){.bytes = bytes, .is_external = true, .page = (uint32_t)page},
                   replayer->segment_count++, is_final);
    *segment =
        block.pointer || block.external_id ? memcpy(allocate_zeroed(1, sizeof block), &block, sizeof block) : NULL;
}

static void release_segment(void *context, void **segment)
{
    free_block(context, *segment, (struct call){.stream = SYNCHRONOUS_CALL});
    free(*segment);
}

static void replay_call(struct replayer *replayer, struct call call)
{
    bool is_cached = call.cache && (bypasses_pool(replayer, call) || replayer->routing == ROUTE_ALL_TO_POOL);
    struct replayed_block retried = {0};
    struct replayed_block *block = call.kind == CALL_RETRY ? &retried : &replayer->blocks[call.slot];
    if (call.kind == CALL_TRIM && is_cached)
        cache_release_unused_segments(&replayer->caches, call.cache);
    else if (call.kind == CALL_TRIM)
        vram_trim(replayer->device);
    else if (is_request(call) && is_cached)
        block->cached = cache_allocate_block(&replayer->caches, call.cache, call.stream, call.bytes);
    else if (is_request(call))
        allocate_block(replayer, block, call,
                       call.kind == CALL_RETRY ? (uint32_t)replayer->trace->slot_count : call.slot, true);
    if (call.kind == CALL_FREE || call.kind == CALL_RETRY)
        free_block(replayer, block, call);
}

static bool is_finished(const struct replayer *replayer)
{
    return replayer->call_index >= replayer->trace->call_count ||
           (replayer->result->cause && replayer->mode == STOP_AT_FAILURE);
}

void add_stats(vram_stats *total, const vram_stats *stats)
{
    total->peak_live_bytes = vram_max(total->peak_live_bytes, stats->peak_live_bytes);
    total->peak_reserved_bytes = vram_max(total->peak_reserved_bytes, stats->peak_reserved_bytes);
    total->allocations += stats->allocations;
    total->frees += stats->frees;
    total->failures += stats->failures;
    total->driver_allocations += stats->driver_allocations;
    total->driver_frees += stats->driver_frees;
    total->device_waits += stats->device_waits;
    total->stream_waits += stats->stream_waits;
}

/* From a start of the library to its shutdown. */
static bool replay_until_restart(struct replayer *replayer, const struct setup *setup)
{
    const struct trace *trace = replayer->trace;
    struct replay_result *result = replayer->result;
    if (!(replayer->device = start_simulation(setup, trace)))
        return false;
    replayer->pool = vram_layout_pool(&vram_runtime.layout, replayer->device);
    vram_gpu_info gpu;
    vram_device_describe(replayer->device, &result->device);
    vram_gpu_describe(result->device.cuda_ordinal, &gpu);
    result->gpu_bytes = setup->simulate ? gpu.total_bytes : UNKNOWN;

    for (; !is_finished(replayer) && trace->calls[replayer->call_index].kind != CALL_RESTART; replayer->call_index++) {
        if (replayer->call_index % CALLS_BETWEEN_PROGRESS == 0 && replayer->mode == REPLAY_ALL)
            progress_show("Replaying", replayer->call_index, trace->call_count);
        replay_call(replayer, trace->calls[replayer->call_index]);
    }
    vram_stats stats;
    vram_device_stats(replayer->device, &stats);
    add_stats(&result->stats, &stats);
    for (size_t slot = 0; slot < trace->slot_count; slot++)
        free_block(replayer, &replayer->blocks[slot], (struct call){.stream = SYNCHRONOUS_CALL});
    caches_clear(&replayer->caches);
    vram_shutdown();
    return true;
}

bool replay_trace(const struct trace *trace, const struct setup *setup, enum replay_mode mode,
                  struct replay_result *result)
{
    *result = (struct replay_result){0};
    unsigned lag = trace->timing.lag; /* which differs between orders, and so is a seed too */
    randomness = (struct randomness){lag, {0, 0, (unsigned short)lag}};
    vram_simulated_has_finished = query_stream;
    struct replayer replayer = {
        .trace = trace,
        .mode = mode,
        .result = result,
        .blocks = allocate_zeroed(trace->slot_count, sizeof *replayer.blocks),
        .routing = get_routing(trace, setup),
        .caches = {reserve_segment, release_segment, .context = &replayer},
        .segment_count = (uint32_t)trace->slot_count + 1,
    };
    bool succeeded = true;
    for (; succeeded && !is_finished(&replayer); replayer.call_index++)
        succeeded = replay_until_restart(&replayer, setup);
    replayer.external_stats.driver_allocations = replayer.external_stats.allocations;
    add_stats(&result->stats, &replayer.external_stats);
    result->stats.failures -= replayer.retried_failure_count;
    free(replayer.blocks);
    return succeeded;
}
