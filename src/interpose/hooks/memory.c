/* Device, managed, pinned and registered memory. */
#include "interpose/hooks/graphs.h"
#include "interpose/hooks/handlers.h"
#include "interpose/hooks/pooling.h"

enum { EXPECTED_PITCH_ALIGNMENT = 512 };

CUresult vram_on_allocate(const struct vram_hooked_call *call, CUdeviceptr *out, size_t bytes)
{
    struct vram_hooked_allocation allocation =
        vram_describe_allocation(vram_get_context_ordinal(), bytes, VRAM_KIND_ORDINARY);
    CUresult pooled_result;
    if (vram_try_pooled_allocation(call, out, (vram_request){.bytes = bytes}, allocation.request.device,
                                   &pooled_result))
        return pooled_result;
    ALLOCATE(&allocation, FORWARD(cuMemAlloc)(out, bytes), VRAM_KEY_ADDRESS, *out);
}

static CUresult record_actual_pitch(CUresult result, struct vram_external_request *request, const size_t *pitch)
{
    if (result == CUDA_SUCCESS && pitch)
        request->allocation.bytes = *pitch * request->allocation.rows;
    return result;
}

CUresult vram_on_allocate_pitched(const struct vram_hooked_call *call, CUdeviceptr *out, size_t *pitch, size_t width,
                                  size_t height, unsigned element_bytes)
{
    size_t bytes = vram_saturating_mul(vram_round_up(width, EXPECTED_PITCH_ALIGNMENT), height);
    struct vram_hooked_allocation allocation =
        vram_describe_allocation(vram_get_context_ordinal(), bytes, VRAM_KIND_ORDINARY);
    vram_request request = {.bytes = bytes, .rows = height, .cols = width, .type = VRAM_CHAR};
    bool is_valid = pitch && bytes != SIZE_MAX && (element_bytes == 4 || element_bytes == 8 || element_bytes == 16);
    CUresult pooled_result;
    if (is_valid && vram_try_pooled_allocation(call, out, request, allocation.request.device, &pooled_result)) {
        *pitch = bytes / height;
        return pooled_result;
    }
    allocation.request.allocation.rows = height;
    allocation.request.allocation.cols = width;
    ALLOCATE(&allocation,
             record_actual_pitch(FORWARD(cuMemAllocPitch)(out, pitch, width, height, element_bytes),
                                 &allocation.request, pitch),
             VRAM_KEY_ADDRESS, *out);
}

CUresult vram_on_allocate_managed(const struct vram_hooked_call *call, CUdeviceptr *out, size_t bytes, unsigned flags)
{
    struct vram_hooked_allocation allocation =
        vram_describe_allocation(vram_get_managed_device(vram_get_context_ordinal()), bytes, VRAM_KIND_ORDINARY);
    ALLOCATE(&allocation, FORWARD(cuMemAllocManaged)(out, bytes, flags), VRAM_KEY_ADDRESS, *out);
}

CUresult vram_on_free(const struct vram_hooked_call *call, CUdeviceptr address)
{
    CUresult pooled_result;
    if (vram_try_pooled_free(call, address, NULL, &pooled_result))
        return pooled_result;
    vram_record_graph_memory_free(address, NULL);
    FREE(FORWARD(cuMemFree)(address), VRAM_KEY_ADDRESS, address, VRAM_LOG_NO_STREAM);
}

/* ---- Host memory */

CUresult vram_on_allocate_pinned(const struct vram_hooked_call *call, void **out, size_t bytes)
{
    struct vram_hooked_allocation allocation = vram_describe_allocation(VRAM_PINNED_ID, bytes, VRAM_KIND_ORDINARY);
    ALLOCATE(&allocation, FORWARD(cuMemAllocHost)(out, bytes), VRAM_KEY_ADDRESS, *out);
}

CUresult vram_on_allocate_pinned_with_flags(const struct vram_hooked_call *call, void **out, size_t bytes,
                                            unsigned flags)
{
    struct vram_hooked_allocation allocation = vram_describe_allocation(VRAM_PINNED_ID, bytes, VRAM_KIND_ORDINARY);
    ALLOCATE(&allocation, FORWARD(cuMemHostAlloc)(out, bytes, flags), VRAM_KEY_ADDRESS, *out);
}

CUresult vram_on_register(const struct vram_hooked_call *call, void *pointer, size_t bytes, unsigned flags)
{
    struct vram_hooked_allocation allocation = vram_describe_allocation(VRAM_PINNED_ID, bytes, VRAM_KIND_REGISTERED);
    ALLOCATE(&allocation, FORWARD(cuMemHostRegister)(pointer, bytes, flags), VRAM_KEY_ADDRESS, pointer);
}

CUresult vram_on_unregister(const struct vram_hooked_call *call, void *pointer)
{
    FREE(FORWARD(cuMemHostUnregister)(pointer), VRAM_KEY_ADDRESS, pointer, VRAM_LOG_NO_STREAM);
}

CUresult vram_on_free_pinned(const struct vram_hooked_call *call, void *pointer)
{
    CUresult pooled_result;
    if (vram_try_pooled_free(call, (CUdeviceptr)pointer, NULL, &pooled_result))
        return pooled_result;
    FREE(FORWARD(cuMemFreeHost)(pointer), VRAM_KEY_ADDRESS, pointer, VRAM_LOG_NO_STREAM);
}
