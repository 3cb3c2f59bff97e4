/* The steps of an external allocation or free. A request is charged to the limit before the driver sees it, so that
 * threads cannot exceed the limit together, and is committed or cancelled with the driver's result. No lock may be
 * held. */
#pragma once

#include "runtime/external_table.h"
#include "trace/external_site.h"

struct vram_external_request {
    int device;                        /* as in external_table.h */
    struct vram_allocation allocation; /* bytes and kind; rows and cols if it has a shape */
    uintptr_t stream;
    size_t reserved_bytes; /* what it takes of the device, after rounding */
    size_t required_bytes; /* what it is to be charged; the caller may set it before vram_external_begin */
    size_t charged_bytes;
    bool shares_page;                     /* it is charged a whole page until its address is known */
    struct vram_driver_pool *driver_pool; /* which is charged in its place; may be NULL */
    enum vram_block_kind cache_kind;      /* not 0 for a segment of a framework's cache */
    bool is_limited;
    bool from_link_wrapper;
};

/* What cuMemAlloc takes of a GPU for `bytes`: whole pages, unless the allocation shares one. */
size_t vram_get_driver_bytes(size_t bytes);
/* The limit on external allocations on that GPU, or SIZE_MAX. May start the library provisionally. */
size_t vram_get_external_limit_bytes(int ordinal);

/* Starts the library provisionally, and fills in the site, the tag and `is_limited`. `caller` is a return address. On
 * success, vram_external_commit or vram_external_cancel must follow. */
vram_status vram_external_begin(struct vram_external_request *request, const void *caller);
/* False if the request does not fit under the limit. */
bool vram_external_charge(struct vram_external_request *request);
void vram_external_commit(struct vram_external_request *request, struct vram_external_key key, void *context);
void vram_external_cancel(struct vram_external_request *request);

/* Before and after the driver's call. The second is for a call that has succeeded. */
struct vram_external_free vram_external_begin_free(const void *caller, uintptr_t stream);
void vram_external_end_free(const struct vram_external_free *call, struct vram_external_key key);

/* Takes the runtime's mutex for a change to the table, with the library started and the log open if they can be. */
void vram_external_lock(void);

/* The device's first pool, with the layout retained; or NULL. Starts the library provisionally. */
struct vram_pool *vram_retain_external_pool(int device);

/* Releases the idle regions of the device's pools, which synchronizes it. True if any memory was released. */
bool vram_release_idle_memory(int device, size_t requested_bytes); /* not for a request that can never fit */
