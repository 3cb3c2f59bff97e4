#include "frameworks/caches.h"

#include "frameworks/adapters.h"
#include "frameworks/torch/autograd.h"
#include "frameworks/torch/tracing.h"
#include "runtime/cached_blocks.h"
#include "runtime/external_failure.h"
#include "runtime/runtime.h"
#include "trace/python/site.h"
#include "vram_adapters.h"

#include <string.h>

/* Between vram_cache_begin_request and vram_cache_end_request. */
static _Thread_local enum vram_block_kind requesting_cache;

void vram_annotate_external_request(struct vram_external_request *request)
{
    if (!vram_runtime.trace_level)
        return;
    request->cache_kind = vram_torch_is_traced_segment(request) ? VRAM_KIND_PYTORCH : requesting_cache;
    if (vram_runtime.trace_level >= 3)
        request->allocation.site = vram_python_extend_site(request->allocation.site);
}

void vram_cache_log_request(enum vram_block_kind kind, int device, void *pointer, size_t bytes, vram_stream stream)
{
    static const char *const names[] = {
        [VRAM_KIND_PYTORCH] = "PyTorch", [VRAM_KIND_CUPY] = "CuPy", [VRAM_KIND_NUMBA] = "Numba"};
    struct vram_site *python_site =
        kind == VRAM_KIND_PYTORCH ? vram_autograd_find_python_site() : vram_python_extend_site(NULL);
    struct vram_site *site = vram_adapter_choose_site(python_site, names[kind]);
    struct vram_external_request request = {
        .device = device,
        .allocation = {.pointer = pointer, .bytes = bytes, .rows = 1, .cols = bytes, .site = site, .kind = kind},
        .stream = (uintptr_t)(stream ? stream : VRAM_LEGACY_HANDLE),
    };
    if (site && pointer)
        vram_cached_block_add(&request);
    else if (site)
        vram_report_cache_failure(&request);
}

void vram_cache_begin_request(const char *framework)
{
    requesting_cache = strcmp(framework, "cupy") == 0 ? VRAM_KIND_CUPY : VRAM_KIND_NUMBA;
}

void vram_cache_end_request(void *ptr, size_t bytes, vram_stream stream)
{
    if (requesting_cache && vram_runtime.trace_level)
        vram_cache_log_request(requesting_cache, VRAM_NO_DEVICE, ptr, bytes, stream);
    requesting_cache = VRAM_KIND_ORDINARY;
}

void vram_cache_log_free(const void *ptr)
{
    vram_cached_block_remove(ptr);
}
