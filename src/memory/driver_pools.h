/* Charges what the driver's own pools reserve on a GPU: the stream-ordered memory pools, and the pool of graph memory.
 * A pool keeps memory after a free, and a free that is only queued has released nothing, so the charge follows the
 * pool's reserved size and not its blocks. All functions are thread-safe and capture-safe. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The step in which the driver's pools grow. Only a launch is charged by it in advance, because it cannot be undone. */
#define VRAM_DRIVER_POOL_STEP_BYTES ((size_t)32 << 20)

struct vram_driver_pool;

/* `handle` is a CUmemoryPool, or NULL for the GPU's graph memory. `device_key` is as in limit.h, and is used only for a
 * new record. NULL if the host is out of memory. */
struct vram_driver_pool *vram_get_driver_pool(void *handle, int device_key);
bool vram_find_driver_pool_device(const void *handle, int *device_key);
/* Call it before the driver destroys the pool. Its live blocks stay charged. */
void vram_forget_driver_pool(const void *handle);

struct vram_driver_pool_request {
    struct vram_driver_pool *pool;
    size_t bytes;
    uintptr_t stream;
    size_t new_bytes; /* the part that cannot reuse what the pool has */
    size_t charged_bytes;
};

/* Charges the growth that the request may cause. False if that does not fit. */
bool vram_driver_pool_begin(struct vram_driver_pool_request *request);
/* Replaces that charge by the measured growth. False if the pool has grown past the limit, by its own rounding. */
bool vram_driver_pool_end(const struct vram_driver_pool_request *request, bool succeeded);
/* `stream` is 0 for a synchronous free. */
void vram_driver_pool_record_free(struct vram_driver_pool *pool, size_t bytes, uintptr_t stream);

/* Updates the charges of the GPU's pools, and returns what they reserve beyond their live blocks. */
size_t vram_measure_driver_pools(int ordinal, bool trim_first);

void vram_driver_pools_after_fork_in_child(void);
