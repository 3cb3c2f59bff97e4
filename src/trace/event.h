/* The events that pools and hooks pass to the log. */
#pragma once

#include "trace/owner.h"
#include "vram.h"

enum { VRAM_GUARD_BYTES = 512 }; /* on each side of a block, with VRAM_DEBUG=guard */

/* The log's `Kind`. */
enum vram_block_kind {
    VRAM_KIND_ORDINARY,
    VRAM_KIND_DRIVER, /* an ordinary call that went to CUDA past the pool */
    VRAM_KIND_ARRAY,
    VRAM_KIND_REGISTERED,
    VRAM_KIND_ASYNC,
    VRAM_KIND_MAPPED,
    VRAM_KIND_GRAPH,
    VRAM_KIND_PYTORCH, /* these three: a block or a region of that framework's own cache */
    VRAM_KIND_CUPY,
    VRAM_KIND_NUMBA,
};

/* A block as it was requested. Untyped memory is 1 row of `bytes` columns. */
struct vram_allocation {
    void *pointer;
    size_t bytes;
    size_t rows;
    size_t cols;
    size_t leading_dimension;
    struct vram_site *site;
    const struct vram_tag *tag; /* may be NULL */
    vram_type type;
    uint8_t kind;           /* a vram_block_kind */
    uint8_t graph_use;      /* a vram_graph_use, for the pool */
    bool is_same_stream;    /* VRAM_SAME_STREAM, for the pool */
    uint8_t alignment_log2; /* 0 unless more than the driver's was requested */
};

/* A device's counters at one point in time. */
struct vram_counters {
    int device_id;
    size_t free_bytes;
    size_t total_bytes;
    size_t live_bytes;
    size_t reserved_bytes;
};

/* The stream of an async call as the log gives it. A synchronous call has none. */
#define VRAM_LOG_NO_STREAM ((uintptr_t)0)

enum { VRAM_PINNED_ID = -2, VRAM_FIRST_MANAGED_ID = -3 }; /* managed:N is VRAM_FIRST_MANAGED_ID - N */

/* Lives until the log ends. */
struct vram_device_label {
    int id;
    const char *name;      /* "gpu:0" */
    const char *partition; /* may be empty */
    const char *gpu_name;
    const char *uuid; /* empty for cpu:0 */
    size_t gpu_bytes;
    size_t limit_bytes; /* SIZE_MAX: none */
    bool is_partition;
    bool has_fraction; /* VRAM_FRACTION is set */
    bool growth;
    bool virtual_memory;
};

enum vram_cause {
    VRAM_CAUSE_LIMIT,
    VRAM_CAUSE_FRAGMENTATION,
    VRAM_CAUSE_OUTSIDE,
    VRAM_CAUSE_DEVICE,
    VRAM_CAUSE_INJECTED,
    VRAM_CAUSE_JOB,
    VRAM_CAUSE_FRACTION, /* PyTorch's own limit. Only the tool explains it */
};

/* Why an allocation failed, with the figures of that moment. */
struct vram_oom_info {
    enum vram_cause cause;
    const struct vram_device_label *device;
    struct vram_counters counters;
    size_t needed_bytes; /* the request after rounding, or the fixed reservation that it needed first */
    size_t used_bytes;   /* live bytes after rounding, with the external allocations that share the limit */
    size_t largest_free_block_bytes;
    size_t untracked_bytes;  /* of the GPU, held by anything but this process's pools and external allocations */
    size_t graph_bytes;      /* freed by the program but kept for graphs: part of both the used and the live bytes */
    size_t remappable_bytes; /* for fragmentation: the whole pages that VRAM_VIRTUAL=on could have used */
    size_t job_limit_bytes;  /* 0: none */
    size_t job_used_bytes;
    bool quiet;
    bool external; /* another library's call to the driver, not a request to a pool */

    /* Read only by vram_diagnose_cause, and not logged. */
    size_t request_bytes;  /* after rounding */
    size_t growable_bytes; /* the largest new region that the limits and the driver's free memory allow */
    size_t sibling_bytes;  /* reserved by the GPU's other partitions */
};

/* Each has the counters of the moment after it, and the fields that are named here. */
enum vram_event_kind {
    VRAM_EVENT_ALLOCATE,  /* allocation, stream, no_wait; bytes: the decrease of free_bytes */
    VRAM_EVENT_FREE,      /* allocation, stream, synchronized, released_by_reset, site */
    VRAM_EVENT_FAILURE,   /* allocation, stream, no_wait, oom_info, whose counters are used */
    VRAM_EVENT_RESERVE,   /* base, bytes, region_kind */
    VRAM_EVENT_RELEASE,   /* base, bytes, region_kind */
    VRAM_EVENT_TRIM,      /* nothing more */
    VRAM_EVENT_UNTRACKED, /* bytes, own_bytes; of the counters, only the device */
    VRAM_EVENT_JOB,  /* job, and bytes for this process's context; of the counters, the device, and the job's total and
                        reserved bytes */
    VRAM_EVENT_MARK, /* name, domain, depth; no counters */
    VRAM_EVENT_EXISTING_REGION, /* base, bytes, region_kind */
    VRAM_EVENT_EXISTING_BLOCK,  /* allocation */
    VRAM_EVENT_TAG,   /* allocation: the block just allocated, with the tag that it now has; of the counters, only the
                         device */
    VRAM_EVENT_LEVEL, /* level; only from vram_log_set_level */
};

/* What it points to need only outlive the call that takes it. */
struct vram_event {
    enum vram_event_kind kind;
    bool no_wait;
    bool synchronized;
    bool released_by_reset; /* a context's reset or destruction released the block; the program never freed it */
    uint8_t region_kind;    /* a vram_block_kind */
    uint16_t depth;         /* of the NVTX range that a mark starts; the outermost is 1 */
    struct vram_counters counters;
    const struct vram_allocation *allocation;
    uintptr_t stream;
    size_t bytes;
    union {
        const struct vram_site *site; /* the free's own; may be NULL */
        const struct vram_oom_info *oom_info;
        const void *base;
        int level;
        struct {
            const char *name;
            const char *domain; /* of NVTX; may be NULL */
        };
        struct {
            const char *name; /* lives as long as the process */
            size_t process_count;
        } job;
        size_t own_bytes; /* this process's part; may be VRAM_UNKNOWN_BYTES */
    };
};
