#include "runtime/external.h"

#include "diagnosis/pending_report.h"
#include "memory/limit.h"
#include "runtime/job_usage.h"
#include "runtime/marks.h"
#include "runtime/shared_pages.h"
#include "runtime/thread.h"
#include "trace/log.h"

#include <stdlib.h>

void vram_external_lock(void)
{
    vram_runtime_lock_unchecked();
    if (vram_runtime_start_provisionally() == VRAM_OK)
        vram_runtime_open_pending_log();
}

struct vram_pool *vram_retain_external_pool(int device)
{
    vram_runtime_lock_unchecked();
    struct vram_pool *pool = vram_runtime_start_provisionally() == VRAM_OK ? vram_get_external_pool(device) : NULL;
    if (pool)
        vram_runtime_retain_layout();
    vram_runtime_unlock();
    return pool;
}

bool vram_release_idle_memory(int device, size_t requested_bytes)
{
    struct vram_pool *pool = vram_has_started() ? vram_retain_external_pool(device) : NULL;
    if (!pool)
        return false;
    struct vram_provider *provider = vram_pool_get_provider(pool);
    size_t reserved_bytes = provider->reserved_bytes;
    for (int i = 0; reserved_bytes && requested_bytes <= provider->total_bytes && i < provider->pool_count; i++)
        vram_pool_trim(provider->pools[i]);
    bool released = provider->reserved_bytes < reserved_bytes;
    vram_runtime_release_layout();
    return released;
}

/* ---- Allocating */

size_t vram_get_driver_bytes(size_t bytes)
{
    return vram_round_up(vram_min(bytes, SIZE_MAX / 2),
                         bytes > VRAM_DRIVER_PAGE_BYTES / 2 ? VRAM_DRIVER_PAGE_BYTES : VRAM_GRANULE);
}

/* In a program that is only relinked, VRAM_LIMIT bounds the pool alone, so that a fixed reservation leaves other
 * libraries their memory. Needs the layout. */
static bool are_external_allocations_limited(int device)
{
    return vram_limits_external_allocations() || vram_limit_has_job(vram_limit_find(device));
}

size_t vram_get_external_limit_bytes(int ordinal)
{
    if (ordinal == VRAM_NO_DEVICE)
        return SIZE_MAX;
    vram_runtime_lock_unchecked();
    bool is_limited = vram_runtime_start_provisionally() == VRAM_OK && are_external_allocations_limited(ordinal);
    vram_runtime_unlock();
    return is_limited ? vram_limit_get_bytes(vram_limit_find(ordinal)) : SIZE_MAX;
}

/* Needs the runtime's mutex. */
static void warn_of_pool_options(void)
{
    static bool has_checked;
    if (!has_checked && !vram_runtime.started && !vram_runtime.pool_was_requested)
        vram_settings_warn_of_pool_options();
    has_checked = true;
}

vram_status vram_external_begin(struct vram_external_request *request, const void *caller)
{
    struct vram_allocation *allocation = &request->allocation;
    vram_runtime_lock_unchecked();
    vram_status status = vram_runtime_start_provisionally();
    if (status == VRAM_OK && !request->from_link_wrapper)
        warn_of_pool_options();
    vram_runtime_unlock();
    if (status != VRAM_OK)
        return status;

    if (!(allocation->site = vram_find_external_site(caller, vram_runtime.trace_level > 2)))
        return VRAM_FAIL_NO_HOST_MEMORY();
    allocation->tag = vram_acquire_thread_tag();
    if (allocation->kind == VRAM_KIND_ORDINARY)
        allocation->kind = VRAM_KIND_DRIVER;
    if (!allocation->rows) {
        allocation->rows = 1;
        allocation->cols = allocation->bytes;
    }
    bool is_paged = request->device >= 0 && allocation->kind == VRAM_KIND_DRIVER;
    request->reserved_bytes = is_paged ? vram_get_driver_bytes(allocation->bytes)
                                       : vram_round_up(vram_min(allocation->bytes, SIZE_MAX / 2), VRAM_GRANULE);
    request->shares_page = is_paged && request->reserved_bytes < VRAM_DRIVER_PAGE_BYTES;
    if (!request->required_bytes)
        request->required_bytes = request->shares_page ? VRAM_DRIVER_PAGE_BYTES : request->reserved_bytes;
    request->is_limited = (are_external_allocations_limited(request->device) || vram_thread.is_in_wrapped_call) &&
                          !request->from_link_wrapper;
    return VRAM_OK;
}

bool vram_external_charge(struct vram_external_request *request)
{
    if (request->is_limited && !vram_limit_charge(vram_limit_find(request->device), request->required_bytes))
        return false;
    request->charged_bytes = request->is_limited ? request->required_bytes : 0;
    return true;
}

void vram_external_cancel(struct vram_external_request *request)
{
    vram_limit_uncharge(vram_limit_find(request->device), request->charged_bytes);
    vram_tag_release(request->allocation.tag);
}

static void sample_untracked_memory(int device)
{
    bool is_due = device >= 0 && vram_log_level && vram_acquire_sample_token();
    struct vram_pool *pool = is_due ? vram_retain_external_pool(device) : NULL;
    if (!pool)
        return;
    vram_sample_untracked_memory(vram_pool_get_provider(pool));
    vram_runtime_release_layout();
}

static void update_job(int device)
{
    struct vram_pool *pool = vram_limit_has_job(vram_limit_find(device)) ? vram_retain_external_pool(device) : NULL;
    if (!pool)
        return;
    vram_limit_measure_context_if_due(vram_limit_find(device), VRAM_UNKNOWN_BYTES);
    vram_publish_job_usage(pool);
    vram_runtime_release_layout();
}

void vram_external_commit(struct vram_external_request *request, struct vram_external_key key, void *context)
{
    struct vram_external *external = malloc(sizeof *external);
    if (!external) {
        vram_external_cancel(request);
        return;
    }
    *external = (struct vram_external){.key = key,
                                       .entry = {.allocation = request->allocation,
                                                 .reserved_bytes = request->reserved_bytes,
                                                 .cache_kind = request->cache_kind},
                                       .device = request->device,
                                       .charged_bytes = request->charged_bytes,
                                       .driver_pool = request->driver_pool,
                                       .context = context,
                                       .from_link_wrapper = request->from_link_wrapper};
    /* The log needs an address that no other live block has, and a handle is not one. */
    external->entry.allocation.pointer = key.kind == VRAM_KEY_HANDLE ? external : (void *)(uintptr_t)key.value;
    vram_external_lock();
    bool added = vram_external_table_add(external, request->stream);
    if (added && request->shares_page && request->charged_bytes &&
        (external->has_shared_page = vram_retain_shared_page(request->device, key.value)))
        external->charged_bytes = 0;
    vram_runtime_unlock();
    if (added) {
        vram_record_allocation_success(request->allocation.bytes);
        sample_untracked_memory(request->device);
        update_job(request->device);
    } else {
        vram_external_cancel(request);
        free(external);
    }
}

/* ---- Freeing */

struct vram_external_free vram_external_begin_free(const void *caller, uintptr_t stream)
{
    struct vram_external_free call = {.sequence = vram_external_sequence, .stream = stream};
    if (call.sequence && vram_runtime.trace_level >= 2)
        call.site = vram_find_external_site(caller, false);
    return call;
}

void vram_external_end_free(const struct vram_external_free *call, struct vram_external_key key)
{
    if (!call->sequence)
        return;
    vram_external_lock();
    struct vram_external *external = vram_external_table_find(key);
    if (external && external->sequence <= call->sequence)
        vram_external_table_release(external, call);
    vram_runtime_unlock();
}
