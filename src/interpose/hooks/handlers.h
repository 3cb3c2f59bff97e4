/* What the handlers of the hooked calls share. A handler runs under the recursion guard, so its own CUDA calls and
 * those that `next` makes are not hooked again. */
#pragma once

#include "cuda/driver.h"
#include "interpose/hook_table.h"
#include "interpose/hooks/ordinals.h"
#include "memory/driver_pools.h"
#include "runtime/external.h"

#define VRAM_DECLARE_HANDLER(symbol, name, since, handler, parameters, ...) \
    CUresult vram_on_##handler(const struct vram_hooked_call *call, VRAM_UNPARENTHESIZE parameters);
VRAM_HOOKS(VRAM_DECLARE_HANDLER) // NOLINT(readability-redundant-declaration): versions of a call share a handler

/* `FORWARD(cuMemFree)(address)` calls the next function. The name gives only its type. */
#define FORWARD(function) ((__typeof__(function) *)call->next)

struct vram_hooked_allocation {
    struct vram_external_request request; /* with VRAM_NO_DEVICE, the call is only forwarded */
    bool is_from_driver_pool;             /* it is charged as that pool grows */
    CUmemoryPool driver_pool;             /* NULL for graph memory */
    struct vram_driver_pool_request pool_request;
    bool is_tracked;
    bool was_retried;
};

static inline struct vram_hooked_allocation vram_describe_allocation(int device, size_t bytes,
                                                                     enum vram_block_kind kind)
{
    return (struct vram_hooked_allocation){.request = {.device = device, .allocation = {.bytes = bytes, .kind = kind}}};
}

/* The steps of ALLOCATE. An error from the first is the result of the call. */
CUresult vram_begin_allocation(struct vram_hooked_allocation *allocation, const struct vram_hooked_call *call);
bool vram_should_retry_allocation(struct vram_hooked_allocation *allocation, CUresult result);
CUresult vram_end_allocation(struct vram_hooked_allocation *allocation, CUresult result, struct vram_external_key key);
/* In place of the last, for memory that the table of external allocations does not list. */
CUresult vram_end_unlisted_allocation(struct vram_hooked_allocation *allocation, CUresult result);

/* The body of a handler that allocates. `key_value` is evaluated only if `driver_call` succeeds. */
#define ALLOCATE(allocation, driver_call, key_kind, key_value) \
    CUresult result = vram_begin_allocation(allocation, call); \
    if (result != CUDA_SUCCESS) \
        return result; \
    do \
        result = (driver_call); \
    while (vram_should_retry_allocation(allocation, result)); \
    return vram_end_allocation(allocation, result, \
                               (struct vram_external_key){key_kind, result ? 0 : (uint64_t)(key_value)})

/* The body of a handler that frees. */
#define FREE(driver_call, key_kind, key_value, stream) \
    struct vram_external_free free_call = vram_external_begin_free(call->caller, stream); \
    CUresult result = (driver_call); \
    if (result == CUDA_SUCCESS) \
        vram_external_end_free(&free_call, (struct vram_external_key){key_kind, (uint64_t)(key_value)}); \
    return result

static inline CUstream vram_resolve_default_stream(const struct vram_hooked_call *call, CUstream stream)
{
    return stream ? stream : call->per_thread ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
}

bool vram_is_capturing(CUstream stream);

bool vram_limit_nvml_memory(const char *uuid, unsigned long long *total_bytes, unsigned long long *free_bytes);

/* True once the process has begun to exit, if it has allocated through the hooks. */
bool vram_is_exiting(void);

static inline size_t vram_saturating_mul(size_t a, size_t b)
{
    size_t product;
    return __builtin_mul_overflow(a, b, &product) ? SIZE_MAX : product;
}

static inline int vram_get_managed_device(int ordinal)
{
    return ordinal < 0 ? VRAM_NO_DEVICE : VRAM_FIRST_MANAGED_ID - ordinal;
}

/* Memory that is not on a GPU is pinned on the host. */
static inline int vram_get_location_device(CUmemLocation location)
{
    enum { LOCALITY_DOMAIN = 6 }; /* a part of a GPU, whose ordinal is the low byte of the id */
    int ordinal = (int)location.type == LOCALITY_DOMAIN ? location.id & UINT8_MAX : location.id;
    if (location.type == CU_MEM_LOCATION_TYPE_INVALID)
        return VRAM_NO_DEVICE;
    if (location.type == CU_MEM_LOCATION_TYPE_DEVICE || (int)location.type == LOCALITY_DOMAIN)
        return ordinal >= 0 && ordinal < VRAM_MAX_GPUS ? ordinal : VRAM_NO_DEVICE;
    return VRAM_PINNED_ID;
}
