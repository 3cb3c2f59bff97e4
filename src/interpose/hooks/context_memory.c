#include "interpose/hooks/context_memory.h"

#include "base/error.h"
#include "base/text.h"
#include "cuda/context.h"
#include "interpose/hooks/handlers.h"
#include "interpose/hooks/streams.h"
#include "memory/limit.h"
#include "runtime/runtime.h"

#include <stdlib.h>
#include <utlist.h>

/* A green context allocates in its GPU's primary context. */
CUcontext vram_get_owning_context(void)
{
    CUcontext context = NULL;
    CUdevice device = 0;
    if (vram_cuda_is_green_context_current() && vram_driver.cuCtxGetDevice(&device) == CUDA_SUCCESS)
        return vram_cuda_get_primary_context(device);
    vram_driver.cuCtxGetCurrent(&context);
    return context;
}

/* ---- Creation ---- */

static size_t query_gpu_used_bytes(CUcontext context)
{
    size_t free_bytes = 0, total_bytes = 0;
    if (vram_driver.cuCtxPushCurrent(context) != CUDA_SUCCESS)
        return VRAM_UNKNOWN_BYTES;
    CUresult result = vram_driver.cuMemGetInfo(&free_bytes, &total_bytes);
    vram_driver.cuCtxPopCurrent(&context);
    return result == CUDA_SUCCESS ? total_bytes - free_bytes : VRAM_UNKNOWN_BYTES;
}

/* Sets `*limit` if a charge has begun, which end_creation must then end. */
static CUresult begin_creation(CUdevice device, struct vram_limit **limit)
{
    int ordinal = vram_get_device_ordinal(device);
    vram_runtime_lock_unchecked();
    bool may_have_job = vram_runtime.has_layout || getenv("VRAM_JOB_LIMIT");
    *limit = may_have_job && vram_runtime_start_provisionally() == VRAM_OK ? vram_limit_find(ordinal) : NULL;
    vram_runtime_unlock();
    if (!vram_limit_has_job(*limit) || vram_limit_has_context(*limit))
        *limit = NULL;
    if (vram_limit_begin_context(*limit))
        return CUDA_SUCCESS;
    struct vram_job_usage usage = vram_limit_get_job_usage(*limit);
    vram_warn("A CUDA context on GPU %d does not fit under VRAM_JOB_LIMIT: %zu processes of job \"%s\" hold %s of %s.",
              ordinal, usage.process_count, vram_escape_string(usage.name).text,
              vram_format_size(usage.used_bytes).text, vram_format_size(usage.limit_bytes).text);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult end_creation(struct vram_limit *limit, CUresult result, const CUcontext *context)
{
    bool exists = limit && result == CUDA_SUCCESS;
    vram_limit_end_context(limit, exists, exists ? query_gpu_used_bytes(*context) : VRAM_UNKNOWN_BYTES);
    return result;
}

#define CREATE_CONTEXT(parameter_types, ...) \
    struct vram_limit *limit = NULL; \
    CUresult result = begin_creation(device, &limit); \
    return result == CUDA_SUCCESS ? end_creation(limit, ((CUresult(*) parameter_types)call->next)(__VA_ARGS__), out) \
                                  : result

CUresult vram_on_retain_context(const struct vram_hooked_call *call, CUcontext *out, CUdevice device)
{
    CREATE_CONTEXT((CUcontext *, CUdevice), out, device);
}

CUresult vram_on_create_context(const struct vram_hooked_call *call, CUcontext *out, unsigned flags, CUdevice device)
{
    vram_stop_tracking_streams();
    CREATE_CONTEXT((CUcontext *, unsigned, CUdevice), out, flags, device);
}

CUresult vram_on_create_context_with_affinity(const struct vram_hooked_call *call, CUcontext *out, void *affinities,
                                              int count, unsigned flags, CUdevice device)
{
    vram_stop_tracking_streams();
    CREATE_CONTEXT((CUcontext *, void *, int, unsigned, CUdevice), out, affinities, count, flags, device);
}

CUresult vram_on_create_context_with_params(const struct vram_hooked_call *call, CUcontext *out, void *parameters,
                                            unsigned flags, CUdevice device)
{
    vram_stop_tracking_streams();
    CREATE_CONTEXT((CUcontext *, void *, unsigned, CUdevice), out, parameters, flags, device);
}

/* ---- The stack limit, the device heap and the printf buffer ---- */

/* What a context reserves beyond its default for one of them. Under the runtime's mutex. */
static struct reservation {
    CUcontext context;
    CUlimit type;
    int ordinal;
    size_t default_value;
    size_t charged_bytes;
    struct reservation *next;
} * reservations;

/* Every thread that can be resident gets a stack. 0 for a limit that reserves no memory. */
static size_t get_bytes_per_unit(CUlimit type)
{
    CUdevice device = 0;
    int multiprocessor_count = 0, thread_count = 0;
    if (type != CU_LIMIT_STACK_SIZE)
        return type == CU_LIMIT_MALLOC_HEAP_SIZE || type == CU_LIMIT_PRINTF_FIFO_SIZE;
    vram_driver.cuCtxGetDevice(&device);
    vram_driver.cuDeviceGetAttribute(&multiprocessor_count, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device);
    vram_driver.cuDeviceGetAttribute(&thread_count, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, device);
    return (size_t)multiprocessor_count * (size_t)thread_count;
}

static struct reservation *get_reservation(CUlimit type, int ordinal)
{
    struct reservation key = {.context = vram_get_owning_context(), .type = type, .ordinal = ordinal};
    if (vram_driver.cuCtxGetLimit(&key.default_value, type) != CUDA_SUCCESS)
        return NULL;
    vram_runtime_lock_unchecked();
    struct reservation *reservation = reservations;
    while (reservation && (reservation->context != key.context || reservation->type != type))
        reservation = reservation->next;
    if (!reservation && (reservation = malloc(sizeof *reservation))) {
        *reservation = key;
        LL_PREPEND(reservations, reservation);
    }
    vram_runtime_unlock();
    return reservation;
}

CUresult vram_on_set_context_limit(const struct vram_hooked_call *call, CUlimit type, size_t value)
{
    int ordinal = vram_get_context_ordinal();
    size_t unit_bytes = ordinal >= 0 ? get_bytes_per_unit(type) : 0;
    struct reservation *reservation = unit_bytes ? get_reservation(type, ordinal) : NULL;
    if (!reservation)
        return FORWARD(cuCtxSetLimit)(type, value);

    size_t bytes = vram_saturating_mul(vram_saturating_sub(value, reservation->default_value), unit_bytes);
    struct vram_hooked_allocation allocation =
        vram_describe_allocation(ordinal, vram_saturating_sub(bytes, reservation->charged_bytes), VRAM_KIND_ORDINARY);
    CUresult result = vram_begin_allocation(&allocation, call);
    if (result != CUDA_SUCCESS)
        return result;
    result = FORWARD(cuCtxSetLimit)(type, value);
    if (result == CUDA_SUCCESS) {
        vram_runtime_lock_unchecked();
        size_t paid_bytes = reservation->charged_bytes + allocation.request.charged_bytes;
        reservation->charged_bytes =
            allocation.request.charged_bytes ? paid_bytes : vram_min(paid_bytes, vram_round_up(bytes, 2 * VRAM_MIB));
        vram_limit_uncharge(vram_limit_find(ordinal), paid_bytes - reservation->charged_bytes);
        allocation.request.charged_bytes = 0;
        vram_runtime_unlock();
    }
    return vram_end_unlisted_allocation(&allocation, result);
}

void vram_uncharge_context(CUcontext context, int primary_ordinal)
{
    struct reservation *reservation, *next;
    vram_runtime_lock_unchecked();
    LL_FOREACH_SAFE (reservations, reservation, next) {
        if (reservation->context != context)
            continue;
        vram_limit_uncharge(vram_limit_find(reservation->ordinal), reservation->charged_bytes);
        LL_DELETE(reservations, reservation);
        free(reservation);
    }
    vram_runtime_unlock();
    vram_limit_end_context(vram_limit_find(primary_ordinal), false, VRAM_UNKNOWN_BYTES);
}
