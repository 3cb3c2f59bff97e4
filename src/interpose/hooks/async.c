/* Stream-ordered memory. */
#include "cuda/caller.h"
#include "interpose/hooks/cuda_pools.h"
#include "interpose/hooks/graphs.h"
#include "interpose/hooks/handlers.h"
#include "interpose/hooks/pooling.h"

bool vram_is_capturing(CUstream stream)
{
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    if (stream != CU_STREAM_LEGACY)
        vram_driver.cuStreamIsCapturing(stream, &status);
    return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

static int get_stream_ordinal(CUstream stream)
{
    CUcontext context = NULL, current = NULL;
    if (stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD ||
        vram_driver.cuStreamGetCtx(stream, &context) != 0 || vram_driver.cuCtxGetCurrent(&current) != 0 ||
        context == current || vram_driver.cuCtxPushCurrent(context) != 0)
        return vram_get_context_ordinal();
    int ordinal = vram_get_context_ordinal();
    vram_driver.cuCtxPopCurrent(&context);
    return ordinal;
}

/* A capturing stream is not queried further, and its request becomes a node of the graph. */
static struct vram_hooked_allocation describe_async_allocation(CUstream stream, size_t bytes, CUmemoryPool pool)
{
    bool captured = vram_is_capturing(stream);
    int device = captured ? vram_get_context_ordinal() : get_stream_ordinal(stream);
    if (pool && !captured)
        device = vram_get_cuda_pool_device(pool, device);
    struct vram_hooked_allocation allocation =
        vram_describe_allocation(device, bytes, captured ? VRAM_KIND_GRAPH : VRAM_KIND_ASYNC);
    if (device >= 0 && !captured) {
        allocation.driver_pool = pool ? pool : vram_get_current_cuda_pool(device);
        allocation.is_from_driver_pool = allocation.driver_pool;
    }
    allocation.request.stream = (uintptr_t)stream;
    return allocation;
}

CUresult vram_on_allocate_async(const struct vram_hooked_call *call, CUdeviceptr *out, size_t bytes, CUstream stream)
{
    vram_request request = {.bytes = bytes, .stream = vram_resolve_default_stream(call, stream), .flags = VRAM_ASYNC};
    CUresult pooled_result;
    int ordinal = vram_get_tracked_ordinal(request.stream);
    if (ordinal < 0)
        ordinal = vram_is_capturing(request.stream) ? vram_get_context_ordinal() : get_stream_ordinal(request.stream);
    if (vram_try_pooled_allocation(call, out, request, ordinal, &pooled_result))
        return pooled_result;
    struct vram_hooked_allocation allocation = describe_async_allocation(request.stream, bytes, NULL);
    ALLOCATE(&allocation, FORWARD(cuMemAllocAsync)(out, bytes, stream), VRAM_KEY_ADDRESS, *out);
}

CUresult vram_on_allocate_from_pool(const struct vram_hooked_call *call, CUdeviceptr *out, size_t bytes,
                                    CUmemoryPool pool, CUstream stream)
{
    struct vram_hooked_allocation allocation =
        describe_async_allocation(vram_resolve_default_stream(call, stream), bytes, pool);
    ALLOCATE(&allocation, FORWARD(cuMemAllocFromPoolAsync)(out, bytes, pool, stream), VRAM_KEY_ADDRESS, *out);
}

CUresult vram_on_free_async(const struct vram_hooked_call *call, CUdeviceptr address, CUstream stream)
{
    CUresult pooled_result;
    if (vram_try_pooled_free(call, address, vram_resolve_default_stream(call, stream), &pooled_result))
        return pooled_result;
    vram_record_graph_memory_free(address, vram_resolve_default_stream(call, stream));
    FREE(FORWARD(cuMemFreeAsync)(address, stream), VRAM_KEY_ADDRESS, address,
         (uintptr_t)vram_resolve_default_stream(call, stream));
}

/* ---- The nodes that a capture would make of those calls */

CUresult vram_on_add_allocation_node(const struct vram_hooked_call *call, CUgraphNode *out, CUgraph graph,
                                     const CUgraphNode *after, size_t count, CUDA_MEM_ALLOC_NODE_PARAMS *request)
{
    struct vram_hooked_allocation allocation = vram_describe_allocation(VRAM_NO_DEVICE, 0, VRAM_KIND_GRAPH);
    if (request)
        allocation = vram_describe_allocation(vram_get_location_device(request->poolProps.location), request->bytesize,
                                              VRAM_KIND_GRAPH);
    ALLOCATE(&allocation, FORWARD(cuGraphAddMemAllocNode)(out, graph, after, count, request), VRAM_KEY_ADDRESS,
             request ? request->dptr : 0);
}

CUresult vram_on_add_free_node(const struct vram_hooked_call *call, CUgraphNode *out, CUgraph graph,
                               const CUgraphNode *after, size_t count, CUdeviceptr address)
{
    FREE(FORWARD(cuGraphAddMemFreeNode)(out, graph, after, count, address), VRAM_KEY_ADDRESS, address,
         VRAM_LOG_NO_STREAM);
}
