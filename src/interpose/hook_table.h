/* The interface between libvram_preload.so, which exports the driver's symbols, and libvram, which handles the calls.
 * To hook another call, add it to VRAM_HOOKS and define its handler in hooks/. */
#pragma once

#include <cuda.h>
#include <stdbool.h>

struct vram_hooked_call {
    void *next;                     /* the function that the program would have called */
    const void *caller;             /* a return address */
    const void *const *caller_slot; /* on x86-64, where that is on the stack */
    bool per_thread;                /* stream 0 is the per-thread default stream */
    bool linked;                    /* the caller links the driver, where a runtime uses dlsym or cuGetProcAddress */
};

/* X(exported symbol, name for cuGetProcAddress, first CUDA version, handler, (parameters), arguments...)
 * Newer versions of a call come first. Those from before CUDA 3.2 take 32-bit addresses, and are not hooked. */
// clang-format off
#define VRAM_HOOKS(X) \
    X(cuInit, cuInit, 2000, initialize, (unsigned flags), flags) \
    X(cuMemGetInfo_v2, cuMemGetInfo, 3020, get_memory_info, (size_t *free, size_t *total), free, total) \
    X(cuDeviceTotalMem_v2, cuDeviceTotalMem, 3020, get_total_memory, (size_t *total, CUdevice device), total, device) \
    X(cuMemAlloc_v2, cuMemAlloc, 3020, allocate, (CUdeviceptr *out, size_t bytes), out, bytes) \
    X(cuMemAllocPitch_v2, cuMemAllocPitch, 3020, allocate_pitched, \
      (CUdeviceptr *out, size_t *pitch, size_t width, size_t height, unsigned element_bytes), \
      out, pitch, width, height, element_bytes) \
    X(cuMemAllocManaged, cuMemAllocManaged, 6000, allocate_managed, \
      (CUdeviceptr *out, size_t bytes, unsigned flags), out, bytes, flags) \
    X(cuMemFree_v2, cuMemFree, 3020, free, (CUdeviceptr address), address) \
    X(cuMemAllocHost_v2, cuMemAllocHost, 3020, allocate_pinned, (void **out, size_t bytes), out, bytes) \
    X(cuMemHostAlloc, cuMemHostAlloc, 2020, allocate_pinned_with_flags, \
      (void **out, size_t bytes, unsigned flags), out, bytes, flags) \
    X(cuMemFreeHost, cuMemFreeHost, 2000, free_pinned, (void *pointer), pointer) \
    X(cuMemHostRegister_v2, cuMemHostRegister, 6050, register, \
      (void *pointer, size_t bytes, unsigned flags), pointer, bytes, flags) \
    X(cuMemHostRegister, cuMemHostRegister, 4000, register, \
      (void *pointer, size_t bytes, unsigned flags), pointer, bytes, flags) \
    X(cuMemHostUnregister, cuMemHostUnregister, 4000, unregister, (void *pointer), pointer) \
    X(cuMemAllocAsync_ptsz, cuMemAllocAsync, 11020, allocate_async, \
      (CUdeviceptr *out, size_t bytes, CUstream stream), out, bytes, stream) \
    X(cuMemAllocAsync, cuMemAllocAsync, 11020, allocate_async, \
      (CUdeviceptr *out, size_t bytes, CUstream stream), out, bytes, stream) \
    X(cuMemAllocFromPoolAsync_ptsz, cuMemAllocFromPoolAsync, 11020, allocate_from_pool, \
      (CUdeviceptr *out, size_t bytes, CUmemoryPool pool, CUstream stream), out, bytes, pool, stream) \
    X(cuMemAllocFromPoolAsync, cuMemAllocFromPoolAsync, 11020, allocate_from_pool, \
      (CUdeviceptr *out, size_t bytes, CUmemoryPool pool, CUstream stream), out, bytes, pool, stream) \
    X(cuMemFreeAsync_ptsz, cuMemFreeAsync, 11020, free_async, (CUdeviceptr address, CUstream stream), address, stream) \
    X(cuMemFreeAsync, cuMemFreeAsync, 11020, free_async, (CUdeviceptr address, CUstream stream), address, stream) \
    X(cuMemPoolCreate, cuMemPoolCreate, 11020, create_pool, \
      (CUmemoryPool *out, const CUmemPoolProps *properties), out, properties) \
    X(cuMemPoolDestroy, cuMemPoolDestroy, 11020, destroy_pool, (CUmemoryPool pool), pool) \
    X(cuDeviceSetMemPool, cuDeviceSetMemPool, 11020, set_device_pool, (CUdevice device, CUmemoryPool pool), device, pool) \
    X(cuMemSetMemPool, cuMemSetMemPool, 13000, set_location_pool, \
      (CUmemLocation *location, CUmemAllocationType type, CUmemoryPool pool), location, type, pool) \
    X(cuMemPoolSetAccess, cuMemPoolSetAccess, 11020, set_pool_access, \
      (CUmemoryPool pool, const CUmemAccessDesc *list, size_t count), pool, list, count) \
    X(cuIpcGetMemHandle, cuIpcGetMemHandle, 4010, export_memory, \
      (CUipcMemHandle *out, CUdeviceptr address), out, address) \
    X(cuIpcOpenMemHandle_v2, cuIpcOpenMemHandle, 11000, open_memory, \
      (CUdeviceptr *out, CUipcMemHandle handle, unsigned flags), out, handle, flags) \
    X(cuIpcOpenMemHandle, cuIpcOpenMemHandle, 4010, open_memory, \
      (CUdeviceptr *out, CUipcMemHandle handle, unsigned flags), out, handle, flags) \
    X(cuIpcCloseMemHandle, cuIpcCloseMemHandle, 4010, close_memory, (CUdeviceptr address), address) \
    X(cuGraphAddMemAllocNode, cuGraphAddMemAllocNode, 11040, add_allocation_node, \
      (CUgraphNode *out, CUgraph graph, const CUgraphNode *after, size_t count, CUDA_MEM_ALLOC_NODE_PARAMS *request), \
      out, graph, after, count, request) \
    X(cuGraphAddMemFreeNode, cuGraphAddMemFreeNode, 11040, add_free_node, \
      (CUgraphNode *out, CUgraph graph, const CUgraphNode *after, size_t count, CUdeviceptr address), \
      out, graph, after, count, address) \
    X(cuMemGetDefaultMemPool, cuMemGetDefaultMemPool, 13000, get_pool, \
      (CUmemoryPool *out, CUmemLocation *location, CUmemAllocationType type), out, location, type) \
    X(cuMemGetMemPool, cuMemGetMemPool, 13000, get_pool, \
      (CUmemoryPool *out, CUmemLocation *location, CUmemAllocationType type), out, location, type) \
    X(cuGraphInstantiate_v2, cuGraphInstantiate, 11000, instantiate_with_log, \
      (CUgraphExec *out, CUgraph graph, CUgraphNode *error_node, char *log, size_t log_bytes), \
      out, graph, error_node, log, log_bytes) \
    X(cuGraphInstantiate, cuGraphInstantiate, 10000, instantiate_with_log, \
      (CUgraphExec *out, CUgraph graph, CUgraphNode *error_node, char *log, size_t log_bytes), \
      out, graph, error_node, log, log_bytes) \
    X(cuGraphInstantiateWithFlags, cuGraphInstantiateWithFlags, 11040, instantiate_with_flags, \
      (CUgraphExec *out, CUgraph graph, unsigned long long flags), out, graph, flags) \
    X(cuGraphInstantiateWithParams_ptsz, cuGraphInstantiateWithParams, 12000, instantiate_with_params, \
      (CUgraphExec *out, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS *parameters), out, graph, parameters) \
    X(cuGraphInstantiateWithParams, cuGraphInstantiateWithParams, 12000, instantiate_with_params, \
      (CUgraphExec *out, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS *parameters), out, graph, parameters) \
    X(cuGraphLaunch_ptsz, cuGraphLaunch, 10000, launch_graph, (CUgraphExec graph, CUstream stream), graph, stream) \
    X(cuGraphLaunch, cuGraphLaunch, 10000, launch_graph, (CUgraphExec graph, CUstream stream), graph, stream) \
    X(cuGraphUpload_ptsz, cuGraphUpload, 11010, upload_graph, (CUgraphExec graph, CUstream stream), graph, stream) \
    X(cuGraphUpload, cuGraphUpload, 11010, upload_graph, (CUgraphExec graph, CUstream stream), graph, stream) \
    X(cuGraphExecDestroy, cuGraphExecDestroy, 10000, destroy_executable, (CUgraphExec graph), graph) \
    X(cuCtxSetLimit, cuCtxSetLimit, 3010, set_context_limit, (CUlimit type, size_t value), type, value) \
    X(cuDevicePrimaryCtxRetain, cuDevicePrimaryCtxRetain, 7000, retain_context, \
      (CUcontext *out, CUdevice device), out, device) \
    X(cuCtxCreate_v4, cuCtxCreate, 12050, create_context_with_params, \
      (CUcontext *out, void *parameters, unsigned flags, CUdevice device), out, parameters, flags, device) \
    X(cuCtxCreate_v3, cuCtxCreate, 11040, create_context_with_affinity, \
      (CUcontext *out, void *affinities, int count, unsigned flags, CUdevice device), \
      out, affinities, count, flags, device) \
    X(cuCtxCreate_v2, cuCtxCreate, 3020, create_context, \
      (CUcontext *out, unsigned flags, CUdevice device), out, flags, device) \
    X(cuArrayCreate_v2, cuArrayCreate, 3020, create_array, \
      (CUarray *out, const CUDA_ARRAY_DESCRIPTOR *shape), out, shape) \
    X(cuArray3DCreate_v2, cuArray3DCreate, 3020, create_3d_array, \
      (CUarray *out, const CUDA_ARRAY3D_DESCRIPTOR *shape), out, shape) \
    X(cuMipmappedArrayCreate, cuMipmappedArrayCreate, 5000, create_mipmaps, \
      (CUmipmappedArray *out, const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels), out, shape, levels) \
    X(cuArrayDestroy, cuArrayDestroy, 2000, destroy_array, (CUarray array), array) \
    X(cuMipmappedArrayDestroy, cuMipmappedArrayDestroy, 5000, destroy_mipmaps, (CUmipmappedArray array), array) \
    X(cuMemCreate, cuMemCreate, 10020, create_handle, \
      (CUmemGenericAllocationHandle *out, size_t bytes, const CUmemAllocationProp *properties, unsigned long long flags), \
      out, bytes, properties, flags) \
    X(cuMemRetainAllocationHandle, cuMemRetainAllocationHandle, 11000, retain_handle, \
      (CUmemGenericAllocationHandle *out, void *address), out, address) \
    X(cuMemRelease, cuMemRelease, 10020, release_handle, (CUmemGenericAllocationHandle handle), handle) \
    X(cuMemMap, cuMemMap, 10020, map, \
      (CUdeviceptr address, size_t bytes, size_t offset, CUmemGenericAllocationHandle handle, unsigned long long flags), \
      address, bytes, offset, handle, flags) \
    X(cuMemUnmap, cuMemUnmap, 10020, unmap, (CUdeviceptr address, size_t bytes), address, bytes) \
    X(cuStreamCreate, cuStreamCreate, 2000, create_stream, (CUstream *out, unsigned flags), out, flags) \
    X(cuStreamCreateWithPriority, cuStreamCreateWithPriority, 5050, create_stream_with_priority, \
      (CUstream *out, unsigned flags, int priority), out, flags, priority) \
    X(cuStreamDestroy_v2, cuStreamDestroy, 4000, destroy_stream, (CUstream stream), stream) \
    X(cuStreamDestroy, cuStreamDestroy, 2000, destroy_stream, (CUstream stream), stream) \
    X(cuStreamBeginCapture_v2_ptsz, cuStreamBeginCapture, 10010, begin_capture, \
      (CUstream stream, CUstreamCaptureMode mode), stream, mode) \
    X(cuStreamBeginCapture_v2, cuStreamBeginCapture, 10010, begin_capture, \
      (CUstream stream, CUstreamCaptureMode mode), stream, mode) \
    X(cuStreamBeginCapture_ptsz, cuStreamBeginCapture, 10000, begin_capture, \
      (CUstream stream, CUstreamCaptureMode mode), stream, mode) \
    X(cuStreamBeginCapture, cuStreamBeginCapture, 10000, begin_capture, \
      (CUstream stream, CUstreamCaptureMode mode), stream, mode) \
    X(cuStreamBeginCaptureToGraph_ptsz, cuStreamBeginCaptureToGraph, 12030, begin_capture_to_graph, \
      (CUstream stream, CUgraph graph, const void *nodes, const void *edges, size_t count, CUstreamCaptureMode mode), \
      stream, graph, nodes, edges, count, mode) \
    X(cuStreamBeginCaptureToGraph, cuStreamBeginCaptureToGraph, 12030, begin_capture_to_graph, \
      (CUstream stream, CUgraph graph, const void *nodes, const void *edges, size_t count, CUstreamCaptureMode mode), \
      stream, graph, nodes, edges, count, mode) \
    X(cuStreamEndCapture_ptsz, cuStreamEndCapture, 10000, end_capture, (CUstream stream, CUgraph *out), stream, out) \
    X(cuStreamEndCapture, cuStreamEndCapture, 10000, end_capture, (CUstream stream, CUgraph *out), stream, out) \
    X(cuCtxSetCurrent, cuCtxSetCurrent, 4000, make_context_current, (CUcontext context), context) \
    X(cuCtxPushCurrent_v2, cuCtxPushCurrent, 4000, make_context_current, (CUcontext context), context) \
    X(cuGreenCtxCreate, cuGreenCtxCreate, 12040, create_green_context, \
      (void *out, void *resources, CUdevice device, unsigned flags), out, resources, device, flags) \
    X(cuCtxDestroy_v2, cuCtxDestroy, 4000, destroy_context, (CUcontext context), context) \
    X(cuCtxDestroy, cuCtxDestroy, 2000, destroy_context, (CUcontext context), context) \
    X(cuDevicePrimaryCtxReset_v2, cuDevicePrimaryCtxReset, 11000, reset_context, (CUdevice device), device) \
    X(cuDevicePrimaryCtxReset, cuDevicePrimaryCtxReset, 7000, reset_context, (CUdevice device), device) \
    X(cuDevicePrimaryCtxRelease_v2, cuDevicePrimaryCtxRelease, 11000, release_context, (CUdevice device), device) \
    X(cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease, 7000, release_context, (CUdevice device), device)
// clang-format on

#define VRAM_UNPARENTHESIZE(...) __VA_ARGS__
#define VRAM_HOOK_FIELD(symbol, name, since, handler, parameters, ...) \
    CUresult (*on_##symbol)(const struct vram_hooked_call *call, VRAM_UNPARENTHESIZE parameters);

struct vram_hook_table {
    size_t size; /* of this struct: the two libraries must have the same list of hooks */

    /* Called where the dynamic loader may be used, once the driver is loaded and before any handler. Idempotent.
     * `driver` is its handle, or NULL if it has an unusual name. `preloaded` is false if the hooks were only linked
     * into the program. */
    void (*attach)(void *driver, bool preloaded);
    int (*initialize_nvtx)(const void *(*get_export_table)(uint32_t id));
    int (*initialize_nvtx_extension)(void *module_info);
    void (*kokkos_label_allocation)(const void *pointer, const char *label);
    void (*kokkos_push_region)(const char *name);
    void (*kokkos_pop_region)(void);
    /* Needs no `attach`. False if no limit applies to that GPU. */
    bool (*limit_nvml_memory)(const char *uuid, unsigned long long *total_bytes, unsigned long long *free_bytes);

    /* After `attach`, the preloaded library calls libvram's fork handlers, because it registers before the program. */
    void (*before_fork)(void);
    void (*after_fork)(bool in_child);

    VRAM_HOOKS(VRAM_HOOK_FIELD)
};
