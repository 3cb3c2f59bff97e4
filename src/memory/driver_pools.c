#include "memory/driver_pools.h"

#include "cuda/driver.h"
#include "cuda/recursion_guard.h"
#include "memory/provider.h"

#include <pthread.h>
#include <stdlib.h>
#include <utlist.h>

enum { TRACKED_STREAM_COUNT = 8 };

/* Reserved memory that the driver can reuse without growing or waiting. */
struct reusable_memory {
    size_t any_stream_bytes; /* left over from the pool's growth */
    struct stream_bytes {
        uintptr_t stream;
        size_t bytes; /* freed on that stream */
    } by_stream[TRACKED_STREAM_COUNT];
};

struct vram_driver_pool {
    CUmemoryPool handle;
    int device_key;
    bool is_destroyed;
    size_t charged_bytes;
    size_t live_bytes;
    struct reusable_memory reusable;
    struct vram_driver_pool *next;
};

static struct vram_driver_pool *pools;

/* Also held while the driver is queried about a pool, so that the pool is not destroyed meanwhile. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

void vram_driver_pools_after_fork_in_child(void)
{
    pthread_mutex_init(&mutex, NULL);
}

/* ---- Measuring. These need the mutex. ---- */

static size_t query_reserved_bytes(const struct vram_driver_pool *pool, bool trim_first)
{
    VRAM_RECURSION_GUARD;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED; /* or a capture under way would be invalidated */
    CUdevice device = 0;
    cuuint64_t bytes = 0;
    vram_driver.cuThreadExchangeStreamCaptureMode(&mode);
    if (pool->handle && !pool->is_destroyed) {
        if (trim_first)
            vram_driver.cuMemPoolTrimTo(pool->handle, 0);
        vram_driver.cuMemPoolGetAttribute(pool->handle, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &bytes);
    } else if (!pool->handle && vram_driver.cuDeviceGet(&device, pool->device_key) == CUDA_SUCCESS) {
        if (trim_first)
            vram_driver.cuDeviceGraphMemTrim(device);
        vram_driver.cuDeviceGetGraphMemAttribute(device, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &bytes);
    }
    vram_driver.cuThreadExchangeStreamCaptureMode(&mode);
    return vram_max(bytes, pool->live_bytes);
}

/* `prepaid_bytes` are charged already. False if the new size exceeds the limit; it is charged either way. */
static bool update_charge(struct vram_driver_pool *pool, size_t prepaid_bytes, bool trim_first)
{
    struct vram_limit *limit = vram_limit_find(pool->device_key);
    size_t reserved_bytes = query_reserved_bytes(pool, trim_first), paid_bytes = pool->charged_bytes + prepaid_bytes;
    if (reserved_bytes < pool->charged_bytes)
        pool->reusable = (struct reusable_memory){0};
    pool->charged_bytes = reserved_bytes;
    vram_limit_uncharge(limit, vram_saturating_sub(paid_bytes, reserved_bytes));
    if (vram_limit_charge(limit, vram_saturating_sub(reserved_bytes, paid_bytes)))
        return true;
    vram_limit_force_charge(limit, reserved_bytes - paid_bytes);
    return false;
}

static void remove_if_finished(struct vram_driver_pool *pool)
{
    if (!pool->is_destroyed || pool->live_bytes)
        return;
    LL_DELETE(pools, pool);
    free(pool);
}

size_t vram_measure_driver_pools(int ordinal, bool trim_first)
{
    size_t idle_bytes = 0;
    pthread_mutex_lock(&mutex);
    for (struct vram_driver_pool *pool = pools; pool; pool = pool->next) {
        if (pool->device_key != ordinal || !pool->charged_bytes)
            continue;
        update_charge(pool, 0, trim_first);
        idle_bytes += pool->charged_bytes - pool->live_bytes;
    }
    pthread_mutex_unlock(&mutex);
    return idle_bytes;
}

/* ---- Records ---- */

/* Needs the mutex. */
static struct vram_driver_pool *find_pool(const void *handle, int graph_device_key)
{
    struct vram_driver_pool *pool = pools;
    while (pool && (pool->is_destroyed || pool->handle != handle || (!handle && pool->device_key != graph_device_key)))
        pool = pool->next;
    return pool;
}

struct vram_driver_pool *vram_get_driver_pool(void *handle, int device_key)
{
    pthread_mutex_lock(&mutex);
    struct vram_driver_pool *pool = find_pool(handle, device_key);
    if (!pool && (pool = malloc(sizeof *pool))) {
        *pool = (struct vram_driver_pool){.handle = handle, .device_key = device_key};
        LL_PREPEND(pools, pool);
    }
    pthread_mutex_unlock(&mutex);
    return pool;
}

bool vram_find_driver_pool_device(const void *handle, int *device_key)
{
    pthread_mutex_lock(&mutex);
    const struct vram_driver_pool *pool = find_pool(handle, 0);
    if (pool)
        *device_key = pool->device_key;
    pthread_mutex_unlock(&mutex);
    return pool;
}

void vram_forget_driver_pool(const void *handle)
{
    pthread_mutex_lock(&mutex);
    struct vram_driver_pool *pool = handle ? find_pool(handle, 0) : NULL;
    if (pool) {
        pool->is_destroyed = true;
        update_charge(pool, 0, false);
        remove_if_finished(pool);
    }
    pthread_mutex_unlock(&mutex);
}

/* ---- Requests ---- */

/* An untracked stream replaces the one with the smallest size. CU_STREAM_PER_THREAD is another stream in each thread.
 */
static struct stream_bytes *get_stream_bytes(struct reusable_memory *reusable, uintptr_t stream)
{
    if (stream == (uintptr_t)CU_STREAM_PER_THREAD)
        stream = (uintptr_t)pthread_self();
    struct stream_bytes *smallest = reusable->by_stream;
    for (struct stream_bytes *entry = smallest; entry < reusable->by_stream + TRACKED_STREAM_COUNT; entry++) {
        if (entry->stream == stream)
            return entry;
        smallest = entry->bytes < smallest->bytes ? entry : smallest;
    }
    *smallest = (struct stream_bytes){.stream = stream};
    return smallest;
}

bool vram_driver_pool_begin(struct vram_driver_pool_request *request)
{
    struct reusable_memory *reusable = &request->pool->reusable;
    pthread_mutex_lock(&mutex);
    struct stream_bytes *own = get_stream_bytes(reusable, request->stream);
    size_t own_bytes = vram_min(own->bytes, request->bytes);
    size_t shared_bytes = vram_min(reusable->any_stream_bytes, request->bytes - own_bytes);
    request->new_bytes = request->bytes - own_bytes - shared_bytes;
    request->charged_bytes =
        vram_round_up(request->new_bytes, request->pool->handle ? VRAM_DRIVER_PAGE_BYTES : VRAM_DRIVER_POOL_STEP_BYTES);
    bool fits = vram_limit_charge(vram_limit_find(request->pool->device_key), request->charged_bytes);
    if (fits) {
        own->bytes -= own_bytes;
        reusable->any_stream_bytes -= shared_bytes;
    }
    pthread_mutex_unlock(&mutex);
    return fits;
}

bool vram_driver_pool_end(const struct vram_driver_pool_request *request, bool succeeded)
{
    struct vram_driver_pool *pool = request->pool;
    struct reusable_memory *reusable = &pool->reusable;
    pthread_mutex_lock(&mutex);
    size_t old_bytes = pool->charged_bytes;
    pool->live_bytes += succeeded ? request->bytes : 0;
    bool fits = update_charge(pool, request->charged_bytes, false);
    size_t growth_bytes = vram_saturating_sub(pool->charged_bytes, old_bytes);

    /* If the pool grew by less than was expected, the driver used memory that some other stream had freed. */
    size_t borrowed_bytes = vram_saturating_sub(request->new_bytes, growth_bytes);
    for (size_t i = 0; i < TRACKED_STREAM_COUNT; i++)
        reusable->by_stream[i].bytes = vram_saturating_sub(reusable->by_stream[i].bytes, borrowed_bytes);
    reusable->any_stream_bytes = vram_saturating_sub(reusable->any_stream_bytes, borrowed_bytes) +
                                 vram_saturating_sub(growth_bytes, request->new_bytes);
    pthread_mutex_unlock(&mutex);
    return fits;
}

void vram_driver_pool_record_free(struct vram_driver_pool *pool, size_t bytes, uintptr_t stream)
{
    pthread_mutex_lock(&mutex);
    pool->live_bytes -= bytes;
    if (stream)
        get_stream_bytes(&pool->reusable, stream)->bytes += bytes;
    update_charge(pool, 0, false);
    remove_if_finished(pool);
    pthread_mutex_unlock(&mutex);
}
