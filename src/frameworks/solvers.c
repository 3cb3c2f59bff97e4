/* The allocator hooks of hypre and cuDSS. */
#include "base/error.h"
#include "vram_adapters.h"

/* Neither library reports why an allocation failed. */
static vram_status allocate_and_report(void **out, vram_request request)
{
    request.flags |= VRAM_STACK;
    vram_status status = vram_allocate_at(out, &request, sizeof request, NULL, 0);
    bool is_reported = status == VRAM_ERR_OUT_OF_MEMORY || status == VRAM_ERR_CONFIG;
    if (status != VRAM_OK && !is_reported)
        vram_warn("%s", vram_last_error());
    return status;
}

void vram_hypre_alloc(void **out, size_t bytes)
{
    allocate_and_report(out, (vram_request){.bytes = bytes, .caller = __builtin_return_address(0)});
}

void vram_hypre_free(void *ptr)
{
    vram_free(ptr);
}

int vram_cudss_alloc(void *device, void **out, size_t bytes, vram_stream stream)
{
    vram_request request = {
        .bytes = bytes, .device = device, .stream = stream, .flags = VRAM_ASYNC, .caller = __builtin_return_address(0)};
    return (int)allocate_and_report(out, request);
}

int vram_cudss_free(void *device, void *ptr, size_t bytes, vram_stream stream)
{
    (void)device, (void)bytes;
    return (int)vram_free_async(ptr, stream);
}
