/* The driver's calls on devices and contexts. A GPU has one context, so creating one retains the primary one. */
#include "driver.h"

#include <stdio.h>
#include <string.h>

static cudaError_t set_result(int *out, int ordinal, int value)
{
    if (!is_ordinal(ordinal))
        return cudaErrorInvalidDevice;
    *out = value;
    return cudaSuccess;
}

/* ---- Devices */

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    RUN_DRIVER(cuDeviceGet, set_result(device, ordinal, ordinal));
}

CUresult cuDeviceGetCount(int *count)
{
    AS_DRIVER_WITHOUT_CONTEXT(cudaGetDeviceCount(count));
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev)
{
    AS_DRIVER_WITHOUT_CONTEXT(cudaDeviceGetAttribute(pi, (enum cudaDeviceAttr)attrib, dev));
}

CUresult cuDeviceGetPCIBusId(char *pciBusId, int len, CUdevice dev)
{
    AS_DRIVER_WITHOUT_CONTEXT(cudaDeviceGetPCIBusId(pciBusId, len, dev));
}

static CUresult get_properties(struct cudaDeviceProp *out, CUdevice device)
{
    memset(out, 0, sizeof *out);
    AS_DRIVER_WITHOUT_CONTEXT(cudaGetDeviceProperties(out, device));
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev)
{
    struct cudaDeviceProp properties;
    CUresult error = get_properties(&properties, dev);
    snprintf(name, (size_t)len, "%s", properties.name);
    return error;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice dev)
{
    struct cudaDeviceProp properties;
    CUresult error = get_properties(&properties, dev);
    *uuid = properties.uuid;
    return error;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice dev)
{
    struct cudaDeviceProp properties;
    CUresult error = get_properties(&properties, dev);
    *bytes = properties.totalGlobalMem;
    return error;
}

/* ---- Primary contexts */

static cudaError_t retain(CUcontext *out, int ordinal)
{
    cudaError_t error = is_ordinal(ordinal) ? create_context(ordinal) : cudaErrorInvalidDevice;
    if (error)
        return error;
    machine.gpus[ordinal].retains++;
    *out = get_context(ordinal);
    return cudaSuccess;
}

static cudaError_t release(int ordinal)
{
    if (!is_ordinal(ordinal) || !machine.gpus[ordinal].retains)
        return violation(cudaErrorDeviceUninitialized, "releases a context that was not retained");
    struct gpu *gpu = &machine.gpus[ordinal];
    return --gpu->retains || gpu->retained_by_runtime ? cudaSuccess : destroy_context(ordinal);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev)
{
    RUN_DRIVER(cuDevicePrimaryCtxRetain, retain(pctx, dev));
}

CUresult cuDevicePrimaryCtxRelease(CUdevice dev)
{
    RUN_DRIVER(cuDevicePrimaryCtxRelease, release(dev));
}

CUresult cuDevicePrimaryCtxReset(CUdevice dev)
{
    RUN_DRIVER(cuDevicePrimaryCtxReset, is_ordinal(dev) ? destroy_context(dev) : cudaErrorInvalidDevice);
}

CUresult cuDevicePrimaryCtxGetState(CUdevice dev, unsigned *flags, int *active)
{
    *flags = 0;
    RUN_DRIVER(cuDevicePrimaryCtxGetState, set_result(active, dev, is_ordinal(dev) && machine.gpus[dev].legacy));
}

/* ---- The thread's stack of contexts */

static CUcontext get_current_context(void)
{
    const struct thread *thread = get_thread();
    return thread->depth ? thread->contexts[thread->depth - 1] : NULL;
}

static cudaError_t push(CUcontext context)
{
    struct thread *thread = get_thread();
    if (!context || !machine.gpus[context->ordinal].legacy ||
        (context->kind == CREATED_CONTEXT && !context->default_stream))
        return violation(cudaErrorDeviceUninitialized, "pushes a destroyed context");
    if (thread->depth == MAX_CONTEXT_DEPTH)
        return violation(cudaErrorDeviceUninitialized, "pushes contexts that are never popped");
    thread->contexts[thread->depth++] = context;
    return cudaSuccess;
}

static cudaError_t pop(CUcontext *out)
{
    if (!get_thread()->depth)
        return violation(cudaErrorDeviceUninitialized, "pops an empty stack");
    if (out)
        *out = get_current_context();
    get_thread()->depth--;
    return cudaSuccess;
}

static cudaError_t replace_top(CUcontext context)
{
    if (context)
        set_current(context);
    else
        get_thread()->depth -= get_thread()->depth > 0;
    return cudaSuccess;
}

CUresult cuCtxPushCurrent(CUcontext ctx)
{
    AT_ZERO_COST(cuCtxPushCurrent, push(ctx));
    RUN_DRIVER(cuCtxPushCurrent, push(ctx));
}

CUresult cuCtxPopCurrent(CUcontext *pctx)
{
    AT_ZERO_COST(cuCtxPopCurrent, pop(pctx));
    RUN_DRIVER(cuCtxPopCurrent, pop(pctx));
}

CUresult cuCtxSetCurrent(CUcontext ctx)
{
    RUN_DRIVER(cuCtxSetCurrent, replace_top(ctx));
}

CUresult cuCtxGetCurrent(CUcontext *pctx)
{
    *pctx = get_current_context();
    return CUDA_SUCCESS;
}

CUresult check_context(void)
{
    if (!get_thread()->depth)
        return CUDA_ERROR_INVALID_CONTEXT;
    return machine.zero_cost || mock_has_context(get_current_ordinal()) ? CUDA_SUCCESS
                                                                        : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

static cudaError_t get_context_id(CUcontext context, unsigned long long *id)
{
    if (!context && !(context = get_current_context()))
        return cudaErrorDeviceUninitialized;
    const struct gpu *gpu = &machine.gpus[context->ordinal];
    *id = context->default_stream ? context->default_stream->id : gpu->context_id;
    return gpu->legacy ? cudaSuccess : cudaErrorContextIsDestroyed;
}

CUresult cuCtxGetId(CUcontext ctx, unsigned long long *ctxId)
{
    AT_ZERO_COST(cuCtxGetId, return (CUresult)get_context_id(ctx, ctxId));
    RUN_DRIVER(cuCtxGetId, get_context_id(ctx, ctxId));
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    if (get_thread()->depth)
        AT_ZERO_COST(cudaGetDevice, *device = get_current_ordinal());
    AS_DRIVER(set_result(device, get_current_ordinal(), get_current_ordinal()));
}

CUresult cuCtxSynchronize(void)
{
    AS_DRIVER(cudaDeviceSynchronize());
}

static CUresult create(CUcontext *out, CUdevice device)
{
    CUresult error = cuDevicePrimaryCtxRetain(out, device);
    return error ? error : cuCtxPushCurrent(*out);
}

DRIVER_FORM(cuCtxCreate_v2, (CUcontext * out, unsigned flags, CUdevice device), ((void)flags, create(out, device)))

#if CUDA_VERSION >= 13000
CUresult cuCtxCreate(CUcontext *pctx, CUctxCreateParams *ctxCreateParams, unsigned flags, CUdevice dev)
{
    (void)ctxCreateParams, (void)flags;
    return create(pctx, dev);
}
#endif

CUresult cuCtxDestroy(CUcontext ctx)
{
    if (ctx && get_current_context() == ctx)
        get_thread()->depth--;
    if (ctx && ctx->kind == CREATED_CONTEXT)
        RUN_DRIVER(cuDevicePrimaryCtxRelease, destroy_created_context(ctx));
    return ctx ? cuDevicePrimaryCtxRelease(ctx->ordinal) : CUDA_ERROR_INVALID_VALUE;
}

struct CUgreenCtx_st;
#if CUDA_VERSION < 12040
CUresult cuStreamGetGreenCtx(CUstream hStream, struct CUgreenCtx_st **phCtx);
#endif
CUresult cuStreamGetGreenCtx(CUstream hStream, struct CUgreenCtx_st **phCtx)
{
    CUcontext context = get_current_context();
    *phCtx = context && context->kind == GREEN_CONTEXT ? (struct CUgreenCtx_st *)context : NULL;
    return hStream ? CUDA_ERROR_NOT_SUPPORTED : CUDA_SUCCESS;
}
