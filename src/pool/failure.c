#include "pool/failure.h"

#include "base/error.h"
#include "cuda/nvml.h"
#include "diagnosis/diagnosis.h"
#include "pool/inspect.h"
#include "pool/internal.h"
#include "trace/log.h"

#include <stdlib.h>

/* The whole pages in the free blocks, and those that the pool can still reserve. */
static size_t count_remappable_bytes(const struct vram_pool *pool, size_t growable_bytes)
{
    const size_t page_bytes = 2 * VRAM_MIB;
    size_t bytes = growable_bytes;
    for (const struct vram_region *region = pool->heap.regions; region; region = region->next) {
        uintptr_t free_offset = 0;
        for (const struct vram_block *block = region->first; block; block = block->after) {
            uintptr_t end_offset = block->address + block->bytes - region->base;
            if (block->state != VRAM_BLOCK_FREE && block->state != VRAM_BLOCK_CACHED)
                free_offset = vram_round_up(end_offset, page_bytes);
            size_t free_bytes = vram_saturating_sub(end_offset, free_offset) / page_bytes * page_bytes;
            bytes += free_bytes;
            free_offset += free_bytes;
        }
    }
    return bytes;
}

vram_status vram_pool_record_failure(struct vram_pool *pool, struct vram_pool_request *request, size_t needed_bytes)
{
    const struct vram_provider *provider = pool->provider;
    size_t under_limit_bytes =
        vram_saturating_sub(pool->limit_bytes - pool->stats.reserved_bytes, vram_pool_get_external_share(pool));
    struct vram_oom_info *info = request->oom_info;
    *info = (struct vram_oom_info){
        .device = &pool->label,
        .counters = vram_pool_get_counters(pool),
        .needed_bytes = needed_bytes,
        .used_bytes = pool->used_bytes + vram_pool_get_external_share(pool),
        .largest_free_block_bytes = vram_heap_find_largest_free_bytes(&pool->heap),
        .untracked_bytes = vram_provider_get_untracked_bytes(provider),
        .graph_bytes = pool->graphs.retained_bytes,
        .request_bytes = vram_round_up(request->padded_bytes, VRAM_GRANULE),
        .growable_bytes = vram_min(vram_min(under_limit_bytes, vram_limit_get_available_bytes(provider->limit)),
                                   vram_provider_get_free_bytes(provider)),
        .sibling_bytes = provider->reserved_bytes - pool->stats.reserved_bytes,
    };
    vram_limit_describe_job(provider->limit, info);
    info->cause = vram_diagnose_cause(info);
    request->is_out_of_memory = true;
    return VRAM_ERR_OUT_OF_MEMORY;
}

void vram_pool_inject_failure(struct vram_pool *pool, struct vram_pool_request *request)
{
    vram_lock(&pool->lock);
    vram_pool_record_failure(pool, request, request->padded_bytes);
    vram_unlock(&pool->lock);
    request->oom_info->cause = VRAM_CAUSE_INJECTED;
}

static void add_owner(void *owners, const struct vram_event *event)
{
    if (event->allocation)
        vram_owners_add(owners, event->allocation);
}

void vram_provider_collect_owners(const struct vram_provider *provider, struct vram_owners *owners)
{
    for (int i = 0; i < provider->pool_count; i++) {
        vram_lock(&provider->pools[i]->lock);
        vram_pool_visit(provider->pools[i], add_owner, owners);
        vram_unlock(&provider->pools[i]->lock);
    }
}

static void add_leak(void *owners, const struct vram_event *event)
{
    if (event->allocation && event->allocation->kind != VRAM_KIND_GRAPH)
        vram_owners_add(owners, event->allocation);
}

static size_t list_other_processes(const struct vram_pool *pool,
                                   struct vram_gpu_process others[VRAM_MAX_REPORTED_PROCESSES])
{
    size_t held_bytes = pool->provider->reserved_bytes + pool->provider->has_context, own_bytes = 0;
    int count =
        vram_nvml_list_other_processes(pool->label.uuid, held_bytes, &own_bytes, others, VRAM_MAX_REPORTED_PROCESSES);
    return count > 0 ? (size_t)count : 0;
}

static void print_report(struct vram_pool *pool, const struct vram_pool_request *request)
{
    struct vram_gpu_process others[VRAM_MAX_REPORTED_PROCESSES];
    size_t other_count = request->oom_info->cause == VRAM_CAUSE_OUTSIDE ? list_other_processes(pool, others) : 0;
    struct vram_owners owners = {0};
    vram_lock(&pool->lock);
    vram_pool_visit(pool, add_owner, &owners);
    vram_unlock(&pool->lock);
    struct vram_oom_report report = {.info = request->oom_info,
                                     .request = &request->allocation,
                                     .owners = &owners,
                                     .other_processes = others,
                                     .other_process_count = other_count};
    vram_limit_list_job_processes(pool->provider->limit, &report);
    vram_print_oom_report(&report);
    free(report.job_processes);
    vram_owners_clear(&owners);
}

vram_status vram_pool_report_failure(struct vram_pool *pool, const struct vram_pool_request *request, bool quiet)
{
    struct vram_oom_info *info = request->oom_info;
    bool should_report = !quiet && vram_should_report_oom();
    bool could_remap =
        info->cause == VRAM_CAUSE_FRAGMENTATION && pool->label.id >= 0 && !pool->provider->is_paging_requested;
    info->quiet = quiet;
    vram_lock(&pool->lock);
    if (could_remap && (should_report || vram_log_level))
        info->remappable_bytes = count_remappable_bytes(pool, info->growable_bytes);
    pool->stats.failures++;
    if (vram_log_level)
        vram_log_event(&(struct vram_event){.kind = VRAM_EVENT_FAILURE,
                                            .counters = request->oom_info->counters,
                                            .allocation = &request->allocation,
                                            .stream = (uintptr_t)request->stream.handle,
                                            .no_wait = request->no_wait,
                                            .oom_info = request->oom_info});
    vram_unlock(&pool->lock);
    vram_log_flush(); /* on stderr, the lines come before their explanation */
    if (should_report)
        print_report(pool, request);
    return vram_set_oom_error(info, &request->allocation);
}

void vram_pool_report_leaks(struct vram_pool *pool)
{
    if (!vram_lock_with_timeout(&pool->lock)) {
        vram_warn("The leaks on %s cannot be listed: the program is exiting from inside a call to the library.",
                  pool->label.name);
        return;
    }
    struct vram_owners owners = {0};
    vram_pool_visit(pool, add_leak, &owners);
    vram_unlock(&pool->lock);
    vram_print_leaks(&pool->label, &owners);
    vram_owners_clear(&owners);
}
