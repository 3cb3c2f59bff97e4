/* A compact copy of each device's calls, to be replayed any number of times. */
#pragma once

#include "analysis/analysis.h"
#include "cli/command.h"

enum call_kind {
    CALL_ALLOCATE,
    CALL_FREE,
    CALL_RETRY, /* failed in the log. If it succeeds it is freed at once, since nothing says how long it would live */
    CALL_RECOVERED, /* failed in the log, and then succeeded after a free. It is not replayed */
    CALL_TRIM,
    CALL_RESTART, /* of the library, with no block live */
};

enum { SYNCHRONOUS_CALL = 0, SIZE_BITS = 48 };

struct call {
    uint64_t bytes : SIZE_BITS; /* a larger request is cut to this, which no GPU can serve either */
    uint64_t kind : 3;
    uint64_t alignment_log2 : 6;
    uint64_t no_wait : 1;      /* a request with VRAM_NO_WAIT, which a relinked or pooled CUDA call sets */
    uint64_t synchronized : 1; /* a free that synchronized the device */
    uint64_t is_external : 1;  /* its block is the driver's own */
    uint64_t is_poolable : 1;  /* an external one that VRAM_POOL=on would serve */
    uint64_t is_opaque : 1;    /* an external one that is not from cuMemAlloc, so the log does not show what it takes */
    uint64_t cache : 2;        /* the cache_model of a framework's block, or of its trim */
    uint32_t stream;           /* PLAIN_CALL, or a number for each of the log's streams */
    uint32_t thread;           /* from 0, in order of their first calls */
    uint32_t slot;             /* where the replayer keeps the block's pointer */
    uint32_t page;             /* of an external block: a number for each of the driver's pages */
    union {
        uint32_t owner;      /* of an allocation, in the device's `owners` */
        uint32_t allocation; /* of a free: the index of the call that made its block */
    };
};

/* What a log does not show, and other orders of its calls therefore vary. All 0 for the log's own order. */
struct timing {
    unsigned lag;                      /* one stream in this many is found to have finished */
    unsigned synchronization_interval; /* one request in this many comes after another pool's wait for the GPU */
    bool as_captures;                  /* async requests cannot reuse what their stream has pending */
};

struct trace {
    const struct device_analysis *device;
    struct call *calls;
    size_t call_count;
    size_t slot_count;
    size_t page_count;
    size_t thread_count;     /* 0 if the log does not say */
    size_t stream_count;     /* of its async calls */
    bool has_deferred_frees; /* a graph or one of CUDA's own pools says when a block comes back */
    bool has_pooled;         /* requests that the pool serves */
    bool has_external;       /* requests that bypassed it */
    bool has_opaque;
    bool has_cached;             /* blocks of a framework's own caching allocator */
    bool shares_synchronization; /* with another pool of its process, which is replayed apart */
    struct timing timing;
    uint64_t retry_count;
    uint64_t guard_bytes;  /* on either side of each block */
    uint64_t needed_bytes; /* the most that is in use at once, after rounding: no smaller limit can work */
};

struct trace_set {
    struct analysis analysis;
    struct trace *items; /* in the order of the analysis, without cpu:0 */
    size_t count;
};

static inline bool is_request(struct call call)
{
    return call.kind == CALL_ALLOCATE || call.kind == CALL_RETRY;
}

extern const struct flag trace_flags[]; /* --ignore-failures */

/* False, with nothing to clear, after printing why the logs are unusable. */
bool load_traces(struct trace_set *traces, char *const *paths, size_t path_count);
void traces_clear(struct trace_set *traces);

/* The least that the block of this call takes of its pool. */
uint64_t get_footprint(const struct trace *trace, struct call call);

/* Is this trace's device another partition of the GPU that the one before it is on, in the same process? */
bool shares_gpu_with_previous(const struct trace_set *traces, size_t index);
