#include "cuda/created_contexts.h"

#include "cuda/context.h"
#include "cuda/recursion_guard.h"
#include "cuda/synchronize.h"

#include <stdlib.h>

/* No call may be given a destroyed context's handle. So each has a token that is destroyed with it, and that the driver
 * can be asked about by address. */
struct vram_created_context {
    struct context_record {
        CUcontext handle; /* NULL in an entry that can be reused */
        uint64_t id;
        int ordinal;
        CUdeviceptr token;
        unsigned long long token_buffer_id;
    } record;
    struct vram_created_context *next;
};

static struct vram_lock records_lock;
static _Atomic(struct vram_created_context *) contexts; /* entries are never freed */

/* Unique in the process. 0 if the address is not allocated. */
static unsigned long long get_buffer_id(CUdeviceptr address)
{
    unsigned long long id = 0;
    return vram_driver.cuPointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, address) == CUDA_SUCCESS ? id : 0;
}

/* Needs records_lock. A `context_id` of 0 finds an entry that can be reused. */
static struct vram_created_context *find_entry(uint64_t context_id)
{
    struct vram_created_context *entry = contexts;
    while (entry && entry->record.id != context_id)
        entry = entry->next;
    return entry;
}

/* Needs records_lock. */
static bool add_record(struct context_record record)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    struct vram_created_context *entry = find_entry(0);
    if (!entry && (entry = calloc(1, sizeof *entry))) {
        entry->next = contexts;
        contexts = entry;
    }
    if (!entry || vram_driver.cuThreadExchangeStreamCaptureMode(&mode) != CUDA_SUCCESS)
        return false;
    record.token = vram_cuda_allocate_token().address;
    vram_driver.cuThreadExchangeStreamCaptureMode(&mode);
    if (record.token && (record.token_buffer_id = get_buffer_id(record.token)))
        entry->record = record;
    return entry->record.id;
}

void vram_cuda_register_current_context(uint64_t context_id)
{
    static _Thread_local uint64_t last_context_id;
    if (!context_id || context_id == last_context_id)
        return;
    VRAM_RECURSION_GUARD;
    struct context_record record = {.id = context_id};
    if (vram_driver.cuCtxGetCurrent(&record.handle) != CUDA_SUCCESS ||
        vram_driver.cuCtxGetDevice(&record.ordinal) != CUDA_SUCCESS)
        return;
    CUcontext primary = vram_cuda_get_primary_context(record.ordinal);
    if (!primary && vram_cuda_has_active_context(record.ordinal))
        return; /* a query has failed, so the next call asks again */
    if (record.handle == primary || vram_cuda_is_green_context_current()) {
        last_context_id = context_id;
        return;
    }
    vram_lock(&records_lock);
    if (find_entry(context_id) || add_record(record))
        last_context_id = context_id;
    vram_unlock(&records_lock);
}

CUcontext vram_cuda_get_next_created_context(struct vram_created_context **cursor, int *ordinal)
{
    while ((*cursor = *cursor ? (*cursor)->next : contexts)) {
        struct context_record *record = &(*cursor)->record;
        vram_lock(&records_lock);
        if (record->id && get_buffer_id(record->token) != record->token_buffer_id)
            *record = (struct context_record){0};
        CUcontext handle = record->handle;
        *ordinal = record->ordinal;
        vram_unlock(&records_lock);
        if (handle)
            return handle;
    }
    return NULL;
}
