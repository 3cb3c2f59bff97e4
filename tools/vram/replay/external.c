#include "replay/external.h"

#include "memory/limit.h"
#include "pool/inspect.h"
#include "runtime/external.h"
#include "runtime/shared_pages.h"
#include "util/memory.h"

/* A simulated GPU knows only of the pools' regions, so its size is checked here. */
static bool charge_request(struct vram_pool *pool, struct vram_external_request *request)
{
    const struct vram_limit *limit = vram_limit_find(request->device);
    return vram_limit_get_charged_bytes(limit) + request->required_bytes <= vram_pool_get_label(pool)->gpu_bytes &&
           vram_external_charge(request);
}

static struct vram_oom_info describe_failure(struct vram_pool *pool, const struct vram_external_request *request)
{
    struct vram_oom_info info = {
        .device = vram_pool_get_label(pool),
        .counters.total_bytes = vram_min(vram_pool_get_label(pool)->limit_bytes, vram_pool_get_label(pool)->gpu_bytes),
        .needed_bytes = request->required_bytes,
        .request_bytes = request->required_bytes,
        .used_bytes = vram_limit_get_charged_bytes(vram_limit_find(request->device)),
        .growable_bytes = SIZE_MAX,
        .external = true,
    };
    info.cause = vram_diagnose_cause(&info);
    return info;
}

uint64_t allocate_external(struct vram_pool *pool, struct call call, uint32_t number, struct vram_oom_info *oom_info)
{
    struct vram_external_request request = {
        .device = vram_limit_get_key(&vram_pool_get_gpu(pool)->info),
        .allocation = {.bytes = call.bytes, .kind = call.is_opaque ? VRAM_KIND_ARRAY : VRAM_KIND_DRIVER},
    };
    if (vram_external_begin(&request, __builtin_return_address(0)) != VRAM_OK)
        exit_out_of_memory();
    request.is_limited = true;
    if (!charge_request(pool, &request) &&
        !(vram_release_idle_memory(request.device, request.allocation.bytes) && charge_request(pool, &request))) {
        *oom_info = describe_failure(pool, &request);
        vram_external_cancel(&request);
        return 0;
    }
    /* The library finds a small block's page by its address. */
    uint64_t id = ((uint64_t)call.page + 1) * VRAM_DRIVER_PAGE_BYTES + number % VRAM_DRIVER_PAGE_BYTES;
    vram_external_commit(&request, (struct vram_external_key){VRAM_KEY_ADDRESS, id}, NULL);
    return id;
}

void free_external(uint64_t id)
{
    vram_external_end_free(&(struct vram_external_free){.sequence = UINT64_MAX},
                           (struct vram_external_key){VRAM_KEY_ADDRESS, id});
}
