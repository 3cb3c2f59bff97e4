/* Devices and their primary contexts, as the runtime shows them. */
#include "model.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool is_ordinal(int ordinal)
{
    return ordinal >= 0 && ordinal < machine.gpu_count;
}

int get_current_ordinal(void)
{
    const struct thread *thread = get_thread();
    return thread->depth ? thread->contexts[thread->depth - 1]->ordinal : 0;
}

struct CUctx_st *get_secondary_context(void)
{
    const struct thread *thread = get_thread();
    struct CUctx_st *context = thread->depth ? thread->contexts[thread->depth - 1] : NULL;
    return context && context->kind != PRIMARY_CONTEXT ? context : NULL;
}

struct CUctx_st *get_context(int ordinal)
{
    return &machine.gpus[ordinal].primary_context;
}

void set_current(struct CUctx_st *context)
{
    struct thread *thread = get_thread();
    thread->depth += !thread->depth;
    thread->contexts[thread->depth - 1] = context;
}

/* ---- Contexts. A GPU has one exactly when it has a legacy stream. */

cudaError_t create_context(int ordinal)
{
    struct gpu *gpu = &machine.gpus[ordinal];
    if (gpu->legacy)
        return cudaSuccess;
    if (free_bytes(ordinal) < machine.context_bytes)
        return cudaErrorMemoryAllocation;
    gpu->charged_bytes += machine.context_bytes;
    gpu->context_id = next_serial();
    gpu->legacy = open_stream(ordinal, true);
    gpu->legacy->legacy = true;
    return cudaSuccess;
}

cudaError_t destroy_context(int ordinal)
{
    struct gpu *gpu = &machine.gpus[ordinal];
    synchronize_gpu(ordinal);
    free_memory_of(ordinal, NULL);
    destroy_events_of(ordinal);
    close_streams_of(ordinal);
    reset_context_limits(ordinal);
    gpu->charged_bytes -= gpu->legacy ? machine.context_bytes : 0;
    gpu->legacy = gpu->green_context.default_stream = NULL;
    gpu->retained_by_runtime = false;
    return cudaSuccess;
}

cudaError_t destroy_created_context(struct CUctx_st *context)
{
    for (const struct stream *stream = streams; stream < streams + stream_count; stream++)
        if (stream->context == context)
            synchronize_clock(&stream->clock);
    free_memory_of(context->ordinal, context);
    context->default_stream = NULL;
    return cudaSuccess;
}

cudaError_t start_context(int ordinal)
{
    cudaError_t error = is_ordinal(ordinal) ? create_context(ordinal) : cudaErrorInvalidDevice;
    if (!error)
        machine.gpus[ordinal].retained_by_runtime = true;
    return error;
}

static cudaError_t set_device(int ordinal)
{
    cudaError_t error = start_context(ordinal);
    if (!error)
        set_current(get_context(ordinal));
    return error;
}

cudaError_t bind_context(void)
{
    int ordinal = get_current_ordinal();
    return get_thread()->depth && machine.gpus[ordinal].legacy ? cudaSuccess : set_device(ordinal);
}

/* ---- The runtime's calls */

static cudaError_t set_result(int *out, int value)
{
    *out = value;
    return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int *driverVersion)
{
    RUN(cudaDriverGetVersion, set_result(driverVersion, machine.driver_version));
}

cudaError_t cudaRuntimeGetVersion(int *runtimeVersion)
{
    return set_result(runtimeVersion, CUDART_VERSION);
}

cudaError_t cudaGetDeviceCount(int *count)
{
    RUN(cudaGetDeviceCount, set_result(count, machine.gpu_count));
}

cudaError_t cudaGetDevice(int *device)
{
    AT_ZERO_COST(cudaGetDevice, *device = get_current_ordinal());
    RUN(cudaGetDevice, set_result(device, get_current_ordinal()));
}

cudaError_t cudaSetDevice(int device)
{
    announce_first_context();
    AT_ZERO_COST(cudaSetDevice, set_current(get_context(device)));
    RUN(cudaSetDevice, set_device(device));
}

cudaError_t cudaDeviceReset(void)
{
    RUN(cudaDeviceReset, destroy_context(get_current_ordinal()));
}

static cudaError_t synchronize_device(void)
{
    struct capture *capture = find_capture(get_current_ordinal(), false);
    if (capture)
        return invalidate_capture(capture, cudaErrorStreamCaptureUnsupported, "waits for a GPU");
    synchronize_context(get_current_ordinal());
    return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize(void)
{
    AT_ZERO_COST(cudaDeviceSynchronize, );
    RUN(cudaDeviceSynchronize, synchronize_device());
}

static void parse_uuid(const char *text, cudaUUID_t *out)
{
    text += strlen("GPU");
    for (size_t i = 0; i < sizeof out->bytes; i++, text += 2) {
        text += *text == '-';
        out->bytes[i] = (char)strtol((char[]){text[0], text[1], '\0'}, NULL, 16);
    }
}

static cudaError_t get_properties(struct cudaDeviceProp *out, int ordinal)
{
    if (!is_ordinal(ordinal))
        return cudaErrorInvalidDevice;
    const struct physical_gpu *physical = machine.gpus[ordinal].physical;
    *out = (struct cudaDeviceProp){.name = "Mock GPU",
                                   .totalGlobalMem = physical->total_bytes,
                                   .major = machine.compute_major,
                                   .minor = machine.compute_minor,
                                   .multiProcessorCount = machine.multiprocessors,
                                   .pciBusID = (int)strtol(strchr(physical->bus_id, ':') + 1, NULL, 16),
                                   .integrated = machine.integrated,
                                   .warpSize = 32,
                                   .maxThreadsPerBlock = 1024,
                                   .maxThreadsPerMultiProcessor = 2048,
                                   .maxBlocksPerMultiProcessor = 32,
                                   .maxThreadsDim = {1024, 1024, 64},
                                   .maxGridSize = {INT32_MAX, 65535, 65535},
                                   .sharedMemPerBlock = 48 << 10,
                                   .sharedMemPerBlockOptin = 163 << 10,
                                   .sharedMemPerMultiprocessor = 164 << 10,
                                   .textureAlignment = 512,
                                   .unifiedAddressing = 1};
    if (machine.mig)
        snprintf(out->name, sizeof out->name, "Mock GPU MIG 1g.5gb");
    parse_uuid(physical->uuid, &out->uuid);
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device)
{
    RUN(cudaGetDeviceProperties, get_properties(prop, device));
}

static cudaError_t get_attribute(int *out, enum cudaDeviceAttr attribute, int ordinal)
{
    enum { VIRTUAL_MEMORY_SUPPORTED = 102 }; /* only the driver has a name for it */
    if (!is_ordinal(ordinal))
        return cudaErrorInvalidDevice;
    switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor:
        return set_result(out, machine.compute_major);
    case cudaDevAttrComputeCapabilityMinor:
        return set_result(out, machine.compute_minor);
    case cudaDevAttrMultiProcessorCount:
        return set_result(out, machine.multiprocessors);
    case cudaDevAttrMaxThreadsPerMultiProcessor:
        return set_result(out, THREADS_PER_MULTIPROCESSOR);
    case cudaDevAttrConcurrentManagedAccess:
        return set_result(out, machine.concurrent_managed);
    case cudaDevAttrIntegrated:
        return set_result(out, machine.integrated);
    case cudaDevAttrManagedMemory:
        return set_result(out, 1);
    default:
        if ((int)attribute == VIRTUAL_MEMORY_SUPPORTED)
            return set_result(out, machine.address_bytes != 0);
        return set_result(out,
                          attribute == cudaDevAttrMemoryPoolsSupported || attribute == cudaDevAttrUnifiedAddressing);
    }
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attr, int device)
{
    RUN(cudaDeviceGetAttribute, get_attribute(value, attr, device));
}

static cudaError_t get_bus_id(char *out, int length, int ordinal)
{
    if (!is_ordinal(ordinal))
        return cudaErrorInvalidDevice;
    snprintf(out, (size_t)length, "%s", machine.gpus[ordinal].physical->bus_id);
    return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char *pciBusId, int len, int device)
{
    RUN(cudaDeviceGetPCIBusId, get_bus_id(pciBusId, len, device));
}

/* ---- Controls */

bool mock_has_context(int ordinal)
{
    lock();
    bool has = machine.gpus[ordinal].legacy;
    unlock();
    return has;
}

static struct CUctx_st *start_secondary_context(struct CUctx_st *context)
{
    lock();
    if (start_context(context->ordinal) == cudaSuccess && !context->default_stream)
        (context->default_stream = open_stream(context->ordinal, false))->context = context;
    unlock();
    return context;
}

struct CUctx_st *mock_get_green_context(int ordinal)
{
    mock_has_context(ordinal); /* reads the machine */
    return start_secondary_context(&machine.gpus[ordinal].green_context);
}

struct CUctx_st *mock_get_created_context(int ordinal)
{
    mock_has_context(ordinal); /* reads the machine */
    return start_secondary_context(&machine.gpus[ordinal].created_context);
}

int mock_count_retained_contexts(void)
{
    int count = 0;
    lock();
    for (int ordinal = 0; ordinal < machine.gpu_count; ordinal++)
        count += machine.gpus[ordinal].retains;
    unlock();
    return count;
}

int mock_get_context_depth(void)
{
    return get_thread()->depth;
}
