/* libvram: a pooled, tracing GPU memory allocator. This header is C99 and C++11, and needs no CUDA header.
 *
 * There is no init call, and every function but vram_shutdown is thread-safe. A failure returns a status, sets any
 * block it would have returned to NULL, leaves the pool usable and explains itself in vram_last_error(). */
#ifndef VRAM_H
#define VRAM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define VRAM_VERSION_MAJOR 0
#define VRAM_VERSION_MINOR 2
#define VRAM_VERSION_PATCH 0

#define VRAM_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

typedef struct CUstream_st *vram_stream; /**< A cudaStream_t. */
typedef struct vram_device vram_device;  /**< A logical device: a GPU, a partition of one, or cpu:0. */

typedef enum vram_status {
    VRAM_OK = 0,
    VRAM_ERR_OUT_OF_MEMORY = 1,
    VRAM_ERR_INVALID_ARGUMENT = 2,
    VRAM_ERR_INVALID_POINTER = 3, /**< Not a live block of ours. */
    VRAM_ERR_NO_DEVICE = 4,
    VRAM_ERR_CONFIG = 5,    /**< A bad setting, a layout that does not fit, or a change that came too late. */
    VRAM_ERR_CAPTURING = 6, /**< The stream is capturing a graph. Nothing changed, and the capture is still valid. */
    VRAM_ERR_FORKED = 7,    /**< A GPU call in a child that was forked after CUDA had started. */
    VRAM_ERR_BUSY = 8,      /**< A shutdown with blocks live or in graphs, or a call from the log callback. */
    VRAM_ERR_CUDA = 9,
    VRAM_ERR_OVERRUN = 10 /**< VRAM_DEBUG=guard found a write outside the block, which was freed all the same. */
} vram_status;

typedef enum vram_type {
    VRAM_TYPE_NONE = 0,
    VRAM_CHAR = 1,
    VRAM_INT = 2,
    VRAM_FLOAT = 3,
    VRAM_DOUBLE = 4,
    VRAM_COMPLEX_FLOAT = 5,
    VRAM_COMPLEX_DOUBLE = 6,
    VRAM_HALF = 7,
    VRAM_BFLOAT16 = 8,
    VRAM_INT8 = 9,
    VRAM_UINT8 = 10,
    VRAM_INT16 = 11,
    VRAM_UINT16 = 12,
    VRAM_INT32 = 13,
    VRAM_UINT32 = 14,
    VRAM_INT64 = 15,
    VRAM_UINT64 = 16
} vram_type;

/** This thread's last failure, as a message; at first empty. Read it straight after the failure: a success does
 * not clear it, but one that got over a failure of its own may replace it. */
VRAM_API const char *vram_last_error(void);
/** The name of a status, such as "VRAM_ERR_BUSY". */
VRAM_API const char *vram_status_name(vram_status status);
/** The version of the library in use, such as "0.2.0". */
VRAM_API const char *vram_version(void);

/* ---- Allocation ------------------------------------------------------------------------------------------------ */

enum {
    VRAM_ZERO = 1,  /**< Fill with zeros: finished on return, or queued on the stream with VRAM_ASYNC. */
    VRAM_QUIET = 2, /**< Running out of memory is expected: do not explain it on stderr. */
    VRAM_ASYNC = 4, /**< Allocate in the order of `stream`, as vram_malloc_async does. */
    VRAM_STACK = 8, /**< For wrappers: log the call stack from trace level 2 on, since the site says little. */
    /** Has no effect: every request grows the pool rather than synchronize, until that fails. */
    VRAM_NO_WAIT = 16,
    /** The stream may be capturing a graph, here and at the free. Memory that the graph uses is kept until it is gone.
     */
    VRAM_GRAPH = 32,
    /** Align a block of 2 MiB or more as the driver does, as GDRCopy and GPUDirect Storage expect. Unlike `alignment`
     *  it adds no padding, and is given up if the request would otherwise fail. */
    VRAM_PAGE_ALIGNED = 64,
    /** After its vram_free_async, only that stream reuses the block until the pool has synchronized the device, as in
     *  PyTorch's allocator. The free makes no CUDA call, so on the default stream it orders no other streams. */
    VRAM_SAME_STREAM = 128
};

/** A field left zero is the default. Give bytes, or a shape; with both, bytes must hold the shape. */
typedef struct vram_request {
    size_t bytes;
    size_t rows;
    size_t cols;
    size_t leading_dimension; /**< Elements from one column to the next; at least rows. */
    size_t alignment;         /**< A power of two. */
    vram_device *device;
    const char *tag;    /**< Copied. Replaces this thread's pushed tag. */
    vram_stream stream; /**< Only with VRAM_ASYNC. */
    vram_type type;
    uint32_t flags;
    const void *caller; /**< For wrappers: a return address, which then stands for the site. */
} vram_request;

/** Memory that is valid on every stream, as aligned as cudaMalloc's. Size 0 gives VRAM_OK and NULL. */
VRAM_API vram_status vram_malloc(void **out, size_t bytes);
VRAM_API vram_status vram_malloc_matrix(void **out, size_t rows, size_t cols, vram_type type);
/** `height` rows, each padded from `width_bytes` to `*pitch`, a multiple of 512. */
VRAM_API vram_status vram_malloc_pitch(void **out, size_t *pitch, size_t width_bytes, size_t height);
VRAM_API vram_status vram_allocate(void **out, const vram_request *request);

/** Page-locked host memory that every GPU can reach, from the device pinned:0; and managed memory, in whole pages with
 *  no advice, from the current GPU's managed:N. The CPU may use either at once. Free them as any other block. */
VRAM_API vram_status vram_malloc_pinned(void **out, size_t bytes);
VRAM_API vram_status vram_malloc_managed(void **out, size_t bytes);

/** Frees `ptr`, which may be NULL, from any thread. It may synchronize the device, amortized over many frees.
 *  The block is not reused while work already queued on its GPU, or on a peer, may access it. Other processes'
 *  access must have finished.
 *  @retval VRAM_ERR_INVALID_POINTER  `ptr` is not a live block. That is reported on stderr; nothing changes. */
VRAM_API vram_status vram_free(void *ptr);

/** As cudaMallocAsync: the block is valid once `stream`, a stream of the selected device, reaches this call.
 *  Like every allocation, it synchronizes the device only as the last step before it would fail. */
VRAM_API vram_status vram_malloc_async(void **out, size_t bytes, vram_stream stream);
/** As cudaFreeAsync: the block is free once `stream`, a stream of the block's GPU, reaches this call. The stream may be
 *  destroyed at any time afterwards. */
VRAM_API vram_status vram_free_async(void *ptr, vram_stream stream);

/** Releases unused regions to the driver. Fixed reservations stay. NULL is the current device. */
VRAM_API vram_status vram_trim(vram_device *device);

/** Releases everything, ends the log, invalidates device handles and lets settings change. Optional.
 *  No other thread may be inside the library.
 *  @retval VRAM_ERR_BUSY  Blocks are still live; nothing changes. */
VRAM_API vram_status vram_shutdown(void);

/** Called, with no lock held, before a request fails. It may free blocks; true asks for a retry; the request
 *  fails once 16 calls have freed nothing on that device. */
typedef bool (*vram_oom_callback)(vram_device *device, size_t bytes, void *context);
VRAM_API vram_status vram_set_oom_callback(vram_oom_callback callback, void *context);

/* ---- Tracing and statistics ------------------------------------------------------------------------------------ */

/** A step or phase boundary in the log, at level 2 and above. */
VRAM_API vram_status vram_mark(const char *name);

/** This thread's allocations carry the tag until the pop. The text is copied. */
VRAM_API vram_status vram_tag_push(const char *tag);
VRAM_API vram_status vram_tag_pop(void);

/** Gets each line of the log, without its newline, in place of stderr or as well as a file. Lines come in order and
 *  one at a time, each before its own call returns, though perhaps on another thread that is logging too. A call into
 *  the library from it is VRAM_ERR_BUSY. An exception passes through a call that has done its work. It is not
 *  called once exit has begun, so it gets the trailer only from vram_shutdown. */
typedef void (*vram_log_callback)(const char *line, void *context);
VRAM_API vram_status vram_set_log_callback(vram_log_callback callback, void *context);

/** Lists every live block, as a log that `vram report` reads. A NULL path is stderr. An existing file is replaced
 *  only if it is a dump or empty. */
VRAM_API vram_status vram_dump(const char *path);

#define VRAM_UNKNOWN_BYTES SIZE_MAX

typedef struct vram_stats {
    size_t live_bytes; /**< As requested. */
    size_t peak_live_bytes;
    size_t reserved_bytes; /**< What the library has asked the driver for. */
    size_t peak_reserved_bytes;
    size_t free_bytes;  /**< What this device could still hand out; VRAM_UNKNOWN_BYTES for an idle GPU without NVML. */
    size_t total_bytes; /**< The device's limit, or the GPU's size. */
    size_t largest_free_bytes; /**< The largest free block in what is reserved; among thousands, it may be a little
                                  less. */
    uint64_t live_blocks;
    uint64_t allocations;
    uint64_t frees;
    uint64_t failures;
    uint64_t driver_allocations;
    uint64_t driver_frees;
    uint64_t device_waits; /**< Device synchronizations. */
    uint64_t stream_waits; /**< Times that one stream was ordered after another. */
} vram_stats;

/** NULL is the current device. */
VRAM_API vram_status vram_device_stats(vram_device *device, vram_stats *out);
VRAM_API vram_status vram_reset_peaks(vram_device *device);

/* ---- GPUs: asking creates no context and fixes no setting ------------------------------------------------------- */

typedef struct vram_gpu_info {
    char name[256];
    char uuid[48];
    size_t total_bytes;
    size_t free_bytes; /**< From NVML, or VRAM_UNKNOWN_BYTES. */
    int id;            /**< Its number after VRAM_VISIBLE_GPUS, which the setters take; -1 if hidden. */
    int cuda_ordinal;
    int card; /**< Its number before CUDA_VISIBLE_DEVICES; -1 if that names it by UUID. */
    int compute_major;
    int compute_minor;
    int multiprocessors;
    int cuda_cores; /**< 0 for an unknown architecture. */
    int simulated;
} vram_gpu_info;

/** Is there a visible GPU, real or simulated? If not, vram_last_error() says why. */
VRAM_API bool vram_gpu_available(void);
/** The GPUs that CUDA sees, hidden ones included. With none, the count is 0 and the status VRAM_OK. */
VRAM_API vram_status vram_gpu_count(int *out);
VRAM_API vram_status vram_gpu_describe(int cuda_ordinal, vram_gpu_info *out);

/* ---- Logical devices: asking fixes the settings ----------------------------------------------------------------- */

typedef struct vram_device_info {
    char name[16];      /**< "gpu:1", "cpu:0", "pinned:0" or "managed:1". */
    char partition[32]; /**< Its name in VRAM_PARTITIONS, or empty. */
    size_t total_bytes; /**< Its limit, or the GPU's size. */
    int id;             /**< The log's DeviceId: 1 for gpu:1, -1 for cpu:0, -2 for pinned:0, -3 - N for managed:N. */
    int cuda_ordinal;   /**< -1 for cpu:0 and pinned:0. */
    int growth;         /**< 0 if the whole limit is reserved at first use. */
    int in_host_memory; /**< The CPU can use its blocks: all but a real GPU's own. */
} vram_device_info;

/** The list has every GPU or partition in order, and ends with cpu:0. */
VRAM_API vram_status vram_device_count(int *out);
VRAM_API vram_status vram_device_get(int index, vram_device **out);
/** Takes gpu:1, /gpu:1, /device:GPU:1, gpu(1), GPU[1], cuda:1, cpu:0 or a partition's name; and pinned:0 and
 *  managed:1, which are in no list. */
VRAM_API vram_status vram_device_find(const char *name, vram_device **out);
/** Where this thread allocates: its pushed device, or the first logical device of its current CUDA device. */
VRAM_API vram_status vram_device_current(vram_device **out);
/** NULL is the current device. */
VRAM_API vram_status vram_device_describe(vram_device *device, vram_device_info *out);
/** This thread allocates there until the pop. Its current CUDA device does not change. */
VRAM_API vram_status vram_device_push(vram_device *device);
VRAM_API vram_status vram_device_pop(void);

/* ---- Pointers and data ----------------------------------------------------------------------------------------- */

typedef struct vram_pointer_info {
    vram_device *device;
    void *block; /**< The start of the block that holds the pointer. */
    size_t bytes;
    size_t rows;
    size_t cols;
    size_t leading_dimension; /**< As requested, or a pitched block's pitch; otherwise 0. */
    void *region_base;        /**< The cudaMalloc region around it, for cudaIpcGetMemHandle. */
    size_t region_offset;     /**< From region_base to the pointer. */
    const char *site;         /**< "file:line", or "module+0xoffset". Valid for the life of the process. */
    const char *tag;          /**< Likewise, or NULL. */
    vram_type type;
    uint32_t unused;
} vram_pointer_info;

/** Does the pointer lie in a live block? */
VRAM_API bool vram_owns(const void *ptr);
VRAM_API vram_status vram_pointer_describe(const void *ptr, vram_pointer_info *out);

/** Copies between any two of our blocks, or a block and plain host memory. It is ordered as cudaMemcpy is, and has
 *  finished on return. A copy that would run past a block is rejected. */
VRAM_API vram_status vram_copy(void *to, const void *from, size_t bytes);
/** A new block on `device` (NULL: the current one) with the contents, shape, type and tag of `block`. */
VRAM_API vram_status vram_copy_to(void **out, const void *block, vram_device *device);
/** `block` itself if it is on `device` already; otherwise as vram_copy_to. */
VRAM_API vram_status vram_ensure_on(void **out, void *block, vram_device *device);

/* ---- Settings --------------------------------------------------------------------------------------------------
 * The environment wins over the setters. The trace level, soft placement and the placement log can change at any time;
 * the rest are fixed by the first allocation or device handle, after which a change is VRAM_ERR_CONFIG. */

enum { VRAM_ALL_GPUS = -1 }; /**< For `gpu`, which is otherwise a vram_gpu_info's id. */
enum { VRAM_DEBUG_NAN = 1, VRAM_DEBUG_GUARD = 2, VRAM_DEBUG_LEAKS = 4, VRAM_DEBUG_ZERO = 8 };

/** Any setting, by its variable's name and in its variable's form. A NULL value restores the default. */
VRAM_API vram_status vram_set_option(const char *variable, const char *value);
VRAM_API vram_status vram_set_trace_level(int level);
VRAM_API vram_status vram_set_trace_file(const char *path);
VRAM_API vram_status vram_set_trace_max(size_t bytes); /**< 0 is no maximum. */
VRAM_API vram_status vram_set_growth(int gpu, bool on);
VRAM_API vram_status vram_set_fraction(int gpu, double fraction);
VRAM_API vram_status vram_set_limit(int gpu, size_t bytes); /**< 0 fails every request. */
/** `names`, or any entry of it, may be NULL. A count of 0 leaves the GPU whole. */
VRAM_API vram_status vram_set_partitions(int gpu, const size_t *bytes, const char *const *names, int count);
/** A count of 0 hides every GPU. */
VRAM_API vram_status vram_set_visible_gpus(const int *cuda_ordinals, int count);
VRAM_API vram_status vram_set_soft_placement(bool on);
VRAM_API vram_status vram_set_log_placement(bool on);
VRAM_API vram_status vram_set_pool(bool on);
VRAM_API vram_status vram_set_debug(uint32_t modes);
VRAM_API vram_status vram_set_fail_at(uint64_t nth_allocation); /**< Counted from 1; 0 is none. */
/** `count` simulated GPUs of `bytes` each; a count of 0 turns simulation off. */
VRAM_API vram_status vram_set_simulate(int count, size_t bytes);
/** Promises that all the program's GPU work is on the legacy default stream (MPI counts as another stream). vram_malloc
 *  and vram_free are then the async pair on that stream. The environment cannot make this promise. */
VRAM_API vram_status vram_set_default_stream_only(bool promised);

/* ---- The forms behind the macros -------------------------------------------------------------------------------
 * `file` is copied, and remembered by its address: the text at that address must not change. NULL stands for the
 * caller's address. A size lets a struct grow at its end in later versions. */

VRAM_API vram_status vram_malloc_at(void **out, size_t bytes, const char *file, int line);
VRAM_API vram_status vram_malloc_matrix_at(void **out, size_t rows, size_t cols, vram_type type, const char *file,
                                           int line);
VRAM_API vram_status vram_malloc_pitch_at(void **out, size_t *pitch, size_t width_bytes, size_t height,
                                          const char *file, int line);
VRAM_API vram_status vram_malloc_pinned_at(void **out, size_t bytes, const char *file, int line);
VRAM_API vram_status vram_malloc_managed_at(void **out, size_t bytes, const char *file, int line);
VRAM_API vram_status vram_malloc_async_at(void **out, size_t bytes, vram_stream stream, const char *file, int line);
VRAM_API vram_status vram_allocate_at(void **out, const vram_request *request, size_t request_size, const char *file,
                                      int line);
VRAM_API vram_status vram_free_at(void *ptr, const char *file, int line);
VRAM_API vram_status vram_free_async_at(void *ptr, vram_stream stream, const char *file, int line);
VRAM_API vram_status vram_copy_to_at(void **out, const void *block, vram_device *device, const char *file, int line);
VRAM_API vram_status vram_ensure_on_at(void **out, void *block, vram_device *device, const char *file, int line);
VRAM_API vram_status vram_device_stats_sized(vram_device *device, vram_stats *out, size_t size);
VRAM_API vram_status vram_gpu_describe_sized(int cuda_ordinal, vram_gpu_info *out, size_t size);
VRAM_API vram_status vram_device_describe_sized(vram_device *device, vram_device_info *out, size_t size);
VRAM_API vram_status vram_pointer_describe_sized(const void *ptr, vram_pointer_info *out, size_t size);

#ifdef __cplusplus
}

extern "C++" {
template <typename T> inline void **vram_out_(T **out)
{
    return static_cast<void **>(const_cast<void *>(static_cast<const volatile void *>(out)));
}
inline void **vram_out_(void **out)
{
    return out;
}
}
#else
#define vram_out_(out) ((void **)(void *)(out))
#endif

#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
/* To a caller compiled this way stream 0 is cudaStreamPerThread, which the library cannot know. */
static inline vram_stream vram_stream_(vram_stream stream)
{
    return stream ? stream : (vram_stream)0x2;
}
static inline vram_status vram_malloc_async_(void **out, size_t bytes, vram_stream stream, const char *file, int line)
{
    return vram_malloc_async_at(out, bytes, vram_stream_(stream), file, line);
}
static inline vram_status vram_free_async_(void *ptr, vram_stream stream, const char *file, int line)
{
    return vram_free_async_at(ptr, vram_stream_(stream), file, line);
}
static inline vram_status vram_allocate_(void **out, const vram_request *request, size_t size, const char *file,
                                         int line)
{
    vram_request mapped;
    if (!request || !(request->flags & VRAM_ASYNC))
        return vram_allocate_at(out, request, size, file, line);
    mapped = *request;
    mapped.stream = vram_stream_(request->stream);
    return vram_allocate_at(out, &mapped, size, file, line);
}
#else
#define vram_malloc_async_ vram_malloc_async_at
#define vram_free_async_ vram_free_async_at
#define vram_allocate_ vram_allocate_at
#endif

#define vram_malloc(out, ...) vram_malloc_at(vram_out_(out), __VA_ARGS__, __FILE__, __LINE__)
#define vram_malloc_matrix(out, ...) vram_malloc_matrix_at(vram_out_(out), __VA_ARGS__, __FILE__, __LINE__)
#define vram_malloc_pitch(out, ...) vram_malloc_pitch_at(vram_out_(out), __VA_ARGS__, __FILE__, __LINE__)
#define vram_malloc_pinned(out, ...) vram_malloc_pinned_at(vram_out_(out), __VA_ARGS__, __FILE__, __LINE__)
#define vram_malloc_managed(out, ...) vram_malloc_managed_at(vram_out_(out), __VA_ARGS__, __FILE__, __LINE__)
#define vram_malloc_async(out, ...) vram_malloc_async_(vram_out_(out), __VA_ARGS__, __FILE__, __LINE__)
#define vram_allocate(out, ...) vram_allocate_(vram_out_(out), __VA_ARGS__, sizeof(vram_request), __FILE__, __LINE__)
#define vram_free(...) vram_free_at(__VA_ARGS__, __FILE__, __LINE__)
#define vram_free_async(...) vram_free_async_(__VA_ARGS__, __FILE__, __LINE__)
#define vram_copy_to(out, ...) vram_copy_to_at(vram_out_(out), __VA_ARGS__, __FILE__, __LINE__)
#define vram_ensure_on(out, ...) vram_ensure_on_at(vram_out_(out), __VA_ARGS__, __FILE__, __LINE__)
#define vram_device_stats(...) vram_device_stats_sized(__VA_ARGS__, sizeof(vram_stats))
#define vram_gpu_describe(...) vram_gpu_describe_sized(__VA_ARGS__, sizeof(vram_gpu_info))
#define vram_device_describe(...) vram_device_describe_sized(__VA_ARGS__, sizeof(vram_device_info))
#define vram_pointer_describe(...) vram_pointer_describe_sized(__VA_ARGS__, sizeof(vram_pointer_info))

#endif
