/* The one table of external allocations: memory that the driver gave to anything but our pools. It outlives a shutdown.
 * While there is a layout, each allocation is also listed in its device's pool. Every call needs the runtime's mutex.
 *
 * A `device` is a CUDA ordinal, VRAM_PINNED_ID, or VRAM_FIRST_MANAGED_ID minus a CUDA ordinal. */
#pragma once

#include "base/hash.h"
#include "device/layout.h"
#include "memory/driver_pools.h"
#include "pool/external.h"

enum { VRAM_NO_DEVICE = -1 };

/* The driver has several kinds of identifier for memory, and one value may be in use as each. */
enum { VRAM_KEY_ADDRESS, VRAM_KEY_ARRAY, VRAM_KEY_HANDLE, VRAM_KEY_RELEASED_HANDLE, VRAM_KEY_CACHED_BLOCK };
struct vram_external_key {
    uint64_t kind; /* as wide as the value, because the struct is hashed as bytes */
    uint64_t value;
};

struct vram_external {
    struct vram_external_key key;
    struct vram_external_entry entry;
    int device;
    size_t charged_bytes;                 /* against the limit */
    bool has_shared_page;                 /* which is charged in its place */
    struct vram_driver_pool *driver_pool; /* likewise; may be NULL */
    struct vram_pool *pool;               /* that lists it; NULL with no layout, or on a hidden GPU */
    void *context;                        /* the CUcontext that it is destroyed with, or NULL */
    uint64_t sequence;                    /* see vram_external_free */
    unsigned reference_count;             /* above 1 only for a handle: one for each retain and each mapping */
    unsigned mapping_count;
    bool from_link_wrapper;        /* and not seen by the hooks */
    struct vram_external *segment; /* of a cached block, unless that is mapped memory */
    size_t block_count;            /* of a segment */
    UT_hash_handle hh;
};

/* Another thread may get an address as soon as the driver has freed it. So a free reads the sequence number before it
 * calls the driver, and then leaves newer allocations alone. */
struct vram_external_free {
    uint64_t sequence;
    uintptr_t stream;
    const struct vram_site *site; /* may be NULL */
    bool by_reset;
};

extern VRAM_HIDDEN _Atomic uint64_t vram_external_sequence; /* of the newest allocation or mapping; needs no lock */

void vram_external_table_attach(struct vram_layout *layout, const struct vram_settings *settings);
void vram_external_table_detach(void);

/* The first pool of the device, which is created if it is pinned or managed memory. NULL if its GPU is hidden. */
struct vram_pool *vram_get_external_pool(int device);

struct vram_external *vram_external_table_find(struct vram_external_key key);
/* Sets a cached block's segment, device and context. False if it lies in no segment. */
bool vram_external_table_assign_segment(struct vram_external *block);
/* Logs the allocation. On success the table owns `external`, which came from malloc, with its tag and its charge. */
bool vram_external_table_add(struct vram_external *external, uintptr_t stream);
/* Drops one reference. The last one logs the free and returns the charge. */
void vram_external_table_release(struct vram_external *external, const struct vram_external_free *call);
void vram_external_table_remove_context(const void *context, const struct vram_external_free *call);
