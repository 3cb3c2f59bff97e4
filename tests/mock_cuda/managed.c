/* Advice on managed memory. It belongs to whole host pages, and lasts until it is unset or the allocation is freed. */
#include "driver.h"

static uint32_t bit_of(int processor)
{
    return UINT32_C(1) << (processor - cudaCpuDeviceId);
}

static bool is_processor(int processor)
{
    return processor == cudaCpuDeviceId || (is_ordinal(processor) && machine.concurrent_managed);
}

static cudaError_t advise(const void *ptr, size_t bytes, enum cudaMemoryAdvise advice, int processor)
{
    size_t count;
    struct advice *pages = get_advice(ptr, bytes, &count);
    bool names_processor = advice == cudaMemAdviseSetPreferredLocation || advice == cudaMemAdviseSetAccessedBy ||
                           advice == cudaMemAdviseUnsetAccessedBy;
    if (!pages)
        return cudaErrorInvalidValue;
    if (names_processor && !is_processor(processor))
        return cudaErrorInvalidDevice;
    for (struct advice *page = pages; page < pages + count; page++) {
        if (advice == cudaMemAdviseSetReadMostly || advice == cudaMemAdviseUnsetReadMostly)
            page->read_mostly = advice == cudaMemAdviseSetReadMostly;
        else if (advice == cudaMemAdviseSetPreferredLocation || advice == cudaMemAdviseUnsetPreferredLocation)
            page->preferred = names_processor ? bit_of(processor) : 0;
        else if (advice == cudaMemAdviseSetAccessedBy)
            page->accessed_by |= bit_of(processor);
        else
            page->accessed_by &= ~bit_of(processor);
    }
    return cudaSuccess;
}

static cudaError_t run_advise(const void *ptr, size_t bytes, enum cudaMemoryAdvise advice, int processor)
{
    RUN(cudaMemAdvise, advise(ptr, bytes, advice, processor));
}

/* CUDA 13 gave the same name new arguments. */
#if CUDART_VERSION >= 13000
static int processor_at(struct cudaMemLocation location)
{
    return location.type == cudaMemLocationTypeDevice ? location.id : cudaCpuDeviceId;
}

cudaError_t cudaMemAdvise(const void *devPtr, size_t count, enum cudaMemoryAdvise advice,
                          struct cudaMemLocation location)
{
    return run_advise(devPtr, count, advice, processor_at(location));
}
#else
cudaError_t cudaMemAdvise(const void *devPtr, size_t count, enum cudaMemoryAdvise advice, int device)
{
    return run_advise(devPtr, count, advice, device);
}
#endif

static CUresult advise_as_driver(CUdeviceptr ptr, size_t bytes, CUmem_advise advice, int processor)
{
    AS_DRIVER(run_advise((void *)(uintptr_t)ptr, bytes, (enum cudaMemoryAdvise)advice, processor));
}

#undef cuMemAdvise
DRIVER_FORM(cuMemAdvise, (CUdeviceptr ptr, size_t bytes, CUmem_advise advice, CUdevice device),
            advise_as_driver(ptr, bytes, advice, device))
DRIVER_FORM(cuMemAdvise_v2, (CUdeviceptr devPtr, size_t count, CUmem_advise advice, CUmemLocation location),
            advise_as_driver(devPtr, count, advice,
                             location.type == CU_MEM_LOCATION_TYPE_DEVICE ? location.id : CU_DEVICE_CPU))

/* A range has only the advice that all its pages share. */
static cudaError_t describe(int *out, size_t size, enum cudaMemRangeAttribute attribute, const void *ptr, size_t bytes)
{
    size_t count;
    const struct advice *pages = get_advice(ptr, bytes, &count);
    if (!pages || !size || size % sizeof *out)
        return cudaErrorInvalidValue;
    uint32_t shared = UINT32_MAX;
    for (const struct advice *page = pages; page < pages + count; page++)
        shared &= attribute == cudaMemRangeAttributeReadMostly          ? page->read_mostly
                  : attribute == cudaMemRangeAttributePreferredLocation ? page->preferred
                  : attribute == cudaMemRangeAttributeAccessedBy        ? page->accessed_by
                                                                        : 0;
    if (attribute == cudaMemRangeAttributeReadMostly) {
        *out = (int)shared;
        return cudaSuccess;
    }
    for (size_t i = 0; i < size / sizeof *out; i++, shared &= shared - 1)
        out[i] = shared ? __builtin_ctz(shared) + cudaCpuDeviceId : cudaInvalidDeviceId;
    return cudaSuccess;
}

cudaError_t cudaMemRangeGetAttribute(void *data, size_t dataSize, enum cudaMemRangeAttribute attribute,
                                     const void *devPtr, size_t count)
{
    RUN(cudaMemRangeGetAttribute, describe(data, dataSize, attribute, devPtr, count));
}

bool mock_has_advice(const void *ptr, size_t bytes)
{
    size_t count = 0;
    bool any = false;
    lock();
    const struct advice *pages = get_advice(ptr, bytes, &count);
    for (size_t i = 0; pages && i < count; i++)
        any |= pages[i].read_mostly || pages[i].preferred || pages[i].accessed_by;
    unlock();
    return any;
}
