/* What the files of the mock share. One lock guards all of it, apart from each thread's own state. */
#pragma once

#include "mock.h"
#include "physical_gpus.h"

#include <stdatomic.h>

#pragma GCC visibility push(hidden)

/* ---- calls.c: what every call goes through */

enum {
    CONTEXT = 1,      /* starts a context if the thread has none, and reports a sticky error */
    BLOCKS = 2,       /* runs the hook */
    UNSAFE = 4,       /* prohibited during a capture, unless the thread is in relaxed mode */
    DRIVER = 8,       /* leaves cudaGetLastError alone */
    ALWAYS_RUNS = 16, /* does its job even when made to fail, since the caller has no other way back */
    NO_DRIVER = 32,   /* answers without a driver */
    STICKY = 64       /* reports a sticky error, but starts no context */
};

#define CALLS(X) \
    X(cudaGetLastError, 0) \
    X(cudaPeekAtLastError, 0) \
    X(cudaDriverGetVersion, NO_DRIVER) \
    X(cudaGetDriverEntryPointByVersion, 0) \
    X(cudaGetDeviceCount, BLOCKS) \
    X(cudaGetDeviceProperties, 0) \
    X(cudaDeviceGetAttribute, 0) \
    X(cudaDeviceGetPCIBusId, 0) \
    X(cudaGetDevice, 0) \
    X(cudaSetDevice, 0) \
    X(cudaDeviceReset, BLOCKS) \
    X(cudaDeviceSynchronize, CONTEXT | BLOCKS) \
    X(cuInit, DRIVER) \
    X(cuDeviceGet, DRIVER) \
    X(cuDevicePrimaryCtxReset, DRIVER) \
    X(cuCtxGetId, DRIVER) \
    X(cuCtxSetCurrent, DRIVER) \
    X(cuDevicePrimaryCtxRetain, DRIVER) \
    X(cuDevicePrimaryCtxRelease, DRIVER | ALWAYS_RUNS) \
    X(cuDevicePrimaryCtxGetState, DRIVER) \
    X(cuCtxPushCurrent, DRIVER) \
    X(cuCtxPopCurrent, DRIVER | ALWAYS_RUNS) \
    X(cuCtxSetLimit, DRIVER) \
    X(cuGraphMemory, DRIVER) \
    X(cudaMemGetInfo, CONTEXT) \
    X(cudaMalloc, CONTEXT | BLOCKS | UNSAFE) \
    X(cudaMallocNothing, 0) \
    X(cudaMallocOneByte, CONTEXT | BLOCKS | UNSAFE) \
    X(cudaMallocPitch, CONTEXT | BLOCKS | UNSAFE) \
    X(cudaMallocManaged, CONTEXT | BLOCKS | UNSAFE) \
    X(cudaMallocHost, CONTEXT | BLOCKS | UNSAFE) \
    X(cudaMallocAsync, STICKY) \
    X(cudaFree, CONTEXT | BLOCKS | UNSAFE) \
    X(cudaFreeOneByte, CONTEXT | BLOCKS | UNSAFE) \
    X(cudaFreeHost, CONTEXT | BLOCKS | UNSAFE) \
    X(cudaFreeAsync, STICKY) \
    X(cudaFreeNothing, CONTEXT | UNSAFE) \
    X(cudaDeviceGetMemPool, 0) \
    X(cudaDeviceSetMemPool, 0) \
    X(cudaMemPoolCreate, 0) \
    X(cudaMemPoolSetAccess, 0) \
    X(cudaMemPoolGetAttribute, 0) \
    X(cuMemPoolGetAccess, DRIVER) \
    X(cudaDeviceEnablePeerAccess, CONTEXT) \
    X(cudaHostRegister, CONTEXT | BLOCKS | UNSAFE) \
    X(cudaHostUnregister, CONTEXT | BLOCKS | UNSAFE) \
    X(cudaMemAdvise, CONTEXT | UNSAFE) \
    X(cudaMemRangeGetAttribute, CONTEXT) \
    X(cuMemGetAllocationGranularity, DRIVER) \
    X(cuMemAddressReserve, DRIVER | BLOCKS) \
    X(cuMemAddressFree, DRIVER | BLOCKS | ALWAYS_RUNS) \
    X(cuMemCreate, DRIVER | BLOCKS) \
    X(cuMemRetainAllocationHandle, DRIVER) \
    X(cuMemRelease, DRIVER | BLOCKS | ALWAYS_RUNS) \
    X(cuMemMap, DRIVER | BLOCKS) \
    X(cuMemSetAccess, DRIVER | BLOCKS) \
    X(cuMemUnmap, DRIVER | BLOCKS) \
    X(cudaPointerGetAttributes, 0) \
    X(cudaIpcGetMemHandle, CONTEXT) \
    X(cudaIpcOpenMemHandle, CONTEXT | BLOCKS) \
    X(cudaIpcCloseMemHandle, CONTEXT | BLOCKS) \
    X(cuMemGetAddressRange, DRIVER) \
    X(cudaMemcpy, CONTEXT | BLOCKS) \
    X(cudaMemcpyPeer, CONTEXT | BLOCKS) \
    X(cudaMemcpyPeerAsync, CONTEXT) \
    X(cudaMemcpyAsync, CONTEXT) \
    X(cudaMemset, CONTEXT) \
    X(cudaMemsetAsync, CONTEXT) \
    X(cudaLaunchKernel, CONTEXT) \
    X(cudaStreamCreate, CONTEXT) \
    X(cudaStreamDestroy, CONTEXT) \
    X(cudaStreamGetId, CONTEXT) \
    X(cudaStreamQuery, CONTEXT | UNSAFE) \
    X(cudaStreamSynchronize, CONTEXT | BLOCKS | UNSAFE) \
    X(cudaStreamWaitEvent, CONTEXT) \
    X(cudaStreamIsCapturing, CONTEXT) \
    X(cudaStreamBeginCapture, CONTEXT) \
    X(cudaStreamEndCapture, CONTEXT) \
    X(cudaStreamGetCaptureInfo, CONTEXT) \
    X(cudaGraphInstantiate, CONTEXT) \
    X(cudaGraphClone, CONTEXT) \
    X(cudaGraphLaunch, CONTEXT) \
    X(cudaGraphDestroy, CONTEXT | ALWAYS_RUNS) \
    X(cudaGraphGetNodes, CONTEXT) \
    X(cudaGraphNodeGetDependencies, CONTEXT) \
    X(cudaGraphRetainUserObject, CONTEXT) \
    X(cudaUserObjectCreate, CONTEXT) \
    X(cudaUserObjectRelease, CONTEXT | ALWAYS_RUNS) \
    X(cudaThreadExchangeStreamCaptureMode, ALWAYS_RUNS) \
    X(cudaEventCreateWithFlags, CONTEXT) \
    X(cudaEventRecord, CONTEXT) \
    X(cudaEventQuery, STICKY | UNSAFE) \
    X(cudaEventSynchronize, STICKY | BLOCKS | UNSAFE) \
    X(cudaEventDestroy, CONTEXT | ALWAYS_RUNS)

#define AS_ENUM(name, traits) CALL_##name,
enum call { CALLS(AS_ENUM) CALL_COUNT };

enum { MAX_CONTEXT_DEPTH = 16 };

struct thread {
    _Atomic uint64_t calls[CALL_COUNT]; /* here, so that counting shares no cache line */
    struct CUctx_st *contexts[MAX_CONTEXT_DEPTH];
    int depth;
    cudaError_t last_error;
    enum cudaStreamCaptureMode capture_mode;
    bool in_hook;
    bool in_destructor;
    struct per_thread_stream {
        struct stream *stream;
        unsigned long long id; /* another id there means that a reset has destroyed it */
    } per_thread_streams[MAX_GPUS];
    struct thread *next;
};

extern _Thread_local struct thread *current_thread __attribute__((tls_model("initial-exec")));
struct thread *register_thread(void);

static inline struct thread *get_thread(void)
{
    return current_thread ? current_thread : register_thread();
}

void announce_first_context(void); /* without the lock */
void lock(void);
void unlock(void);
/* enter takes the lock, and says whether the call's work is to be done. leave releases it. */
bool enter(enum call call, cudaError_t *entry_error);
cudaError_t leave(enum call call, cudaError_t entry_error, cudaError_t result);
cudaError_t violation(cudaError_t error, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* ---- machine.c: the GPUs, from the environment */

struct CUctx_st {
    int ordinal;
    enum { PRIMARY_CONTEXT, GREEN_CONTEXT, CREATED_CONTEXT } kind;
    struct stream *default_stream; /* NULL in a primary context, and in one that does not exist */
};

struct gpu {
    struct CUctx_st primary_context, green_context, created_context;
    struct physical_gpu *physical;
    size_t allocated_bytes, peak_bytes;
    size_t charged_bytes;  /* what those allocations and the context take from the GPU */
    size_t one_byte_count; /* live allocations of one byte */
    uint64_t context_id;
    int retains;
    bool retained_by_runtime;
    struct stream *legacy;
};

struct machine {
    struct gpu gpus[MAX_GPUS]; /* by ordinal */
    int gpu_count;
    cudaError_t driver_error;
    int driver_version;
    int compute_major, compute_minor, multiprocessors;
    size_t context_bytes;
    size_t address_bytes; /* 0: no virtual memory */
    bool concurrent_managed;
    bool zero_cost, retains_memory, mig, integrated, container;
};

extern struct machine machine;
void read_machine(void);
size_t free_bytes(int ordinal);

static inline void count_call(enum call call)
{
    _Atomic uint64_t *count = &get_thread()->calls[call];
    atomic_store_explicit(count, atomic_load_explicit(count, memory_order_relaxed) + 1, memory_order_relaxed);
}

/* The body of a call. `work` runs under the lock. */
#define RUN(name, work) \
    do { \
        cudaError_t entry_error; \
        bool allowed = enter(CALL_##name, &entry_error); \
        return leave(CALL_##name, entry_error, allowed ? (work) : cudaSuccess); \
    } while (0)

/* Goes before RUN in the calls that allocators make: all that they do in the zero-cost mode. */
#define AT_ZERO_COST(name, effect) \
    do { \
        (void)get_thread(); \
        if (machine.zero_cost) { \
            count_call(CALL_##name); \
            effect; \
            return 0; \
        } \
    } while (0)

static inline uint64_t get_zero_cost_stream_id(cudaStream_t stream)
{
    return stream == cudaStreamPerThread ? (uintptr_t)get_thread() : (uintptr_t)stream;
}

/* Defines the form that a caller compiled for per-thread default streams gets. */
#define PER_THREAD_FORM(name, parameters, call) \
    __attribute__((visibility("default"))) cudaError_t name parameters; \
    cudaError_t name parameters \
    { \
        return call; \
    }

static inline cudaStream_t per_thread(cudaStream_t handle)
{
    return handle ? handle : cudaStreamPerThread;
}

/* Distinct handles and ids. */
uint64_t next_serial(void);

/* ---- devices.c: contexts */

int get_current_ordinal(void);
bool is_ordinal(int ordinal);
void set_current(struct CUctx_st *context);
struct CUctx_st *get_context(int ordinal);    /* the primary one */
struct CUctx_st *get_secondary_context(void); /* the current one unless that is primary, or NULL */
cudaError_t destroy_created_context(struct CUctx_st *context);
cudaError_t create_context(int ordinal);
cudaError_t destroy_context(int ordinal);
cudaError_t start_context(int ordinal);
cudaError_t bind_context(void);

/* ---- ordering.c: what happens before what
 * Each stream counts its work in one slot of a vector clock. The host has one clock for all its threads: the work that
 * some thread has seen finish, which precedes whatever any thread queues afterwards. */

enum { MAX_STREAMS = 256 };

struct clock {
    uint32_t ticks[MAX_STREAMS];
};

/* Nodes of a graph that is being captured. As with CUDA, an edge is made even where others imply it. */
struct nodes {
    cudaGraphNode_t each[16];
    size_t count;
};

struct capture {
    const struct thread *thread;
    enum cudaStreamCaptureMode mode;
    bool invalidated;
    unsigned long long id;
    cudaGraph_t graph;
};

struct stream {
    struct clock clock; /* all that precedes its next work */
    unsigned long long id;
    int slot;
    int ordinal;
    bool open;
    bool blocking;
    bool legacy;
    struct CUctx_st *context; /* NULL for the primary one */
    struct capture *capture;  /* its own, or one that it joined through an event */
    struct capture own_capture;
    struct clock captured; /* all that precedes its next work within the capture */
    struct nodes latest;   /* those that it follows directly */
};

extern struct stream streams[MAX_STREAMS];
extern int stream_count;

struct stream *open_stream(int ordinal, bool blocking);
void join_clock(struct clock *into, const struct clock *from);
/* Applies the implicit order, as anything put in the stream does. queue_work also adds a unit of work. */
void apply_implicit_order(struct stream *stream);
void queue_work(struct stream *stream);
/* The stream's next work follows all that is queued on that GPU, or all later work there follows the stream's. */
void order_after_gpu(struct stream *stream, int ordinal);
void order_before_gpu(const struct stream *stream, int ordinal);
void synchronize_clock(const struct clock *clock);
void synchronize_gpu(int ordinal); /* its primary and green contexts */
bool is_in_created_context(const struct stream *stream);
/* With a secondary context of the GPU current, waits only for that context's streams. */
void synchronize_context(int ordinal);
cudaError_t query(const struct clock *clock);
bool is_known_complete(int slot, uint32_t tick);

/* ---- streams.c, capture.c and events.c */

/* Finds the stream behind a handle. A default stream is that of `ordinal`. */
cudaError_t find_stream(cudaStream_t handle, int ordinal, struct stream **out);
/* As find_stream on the current GPU, for a call that puts something in the stream. */
cudaError_t use_stream(cudaStream_t handle, struct stream **out);
/* As use_stream, for a call that a capturing stream cannot take. */
cudaError_t inspect_stream(cudaStream_t handle, struct stream **out);
void close_per_thread_streams(struct thread *thread);
void close_streams_of(int ordinal);
void destroy_events_of(int ordinal);

cudaError_t invalidate_capture(struct capture *capture, cudaError_t error, const char *what);
struct capture *find_capture(int ordinal, bool blocking_only);
cudaError_t check_unsafe_call(void);

/* ---- graphs.c and user_objects.c */

/* A copy, a fill, a kernel that writes `to`, or with no range a kernel that does nothing. */
struct work {
    void *to;
    const void *from;
    size_t bytes;
    int value;
    bool fills;
};

struct references {
    cudaUserObject_t *objects;
    size_t count;
};

cudaGraph_t new_graph(void);
cudaError_t destroy_graph(cudaGraph_t graph);
cudaError_t capture_work(struct stream *stream, struct work work);
void join_nodes(struct nodes *into, const struct nodes *from);
void add_reference(struct references *references, cudaUserObject_t object);
void drop_references(struct references *references, const struct clock *launches);
cudaError_t release_user_object(cudaUserObject_t object, unsigned count);

/* ---- pools.c */

struct CUmemPoolHandle_st {
    int ordinal;
    uint32_t peers; /* a bit for each other GPU that may use its memory */
    size_t used_bytes, idle_bytes;
    bool is_host;
    struct pending_free *pending_frees;
};

cudaMemPool_t get_current_pool(int ordinal);
cudaError_t allocate_from_pool(void **out, size_t bytes, cudaMemPool_t pool, cudaStream_t stream); /* takes the lock */
bool has_peer_access(int ordinal, int owner);

/* ---- retention.c, graph_memory.c and context_limits.c */

uintptr_t allocate_in_shared_page(size_t bytes, int ordinal); /* 0 if the GPU is full */
void free_in_shared_page(uintptr_t address);
bool reserve_in_pool(cudaMemPool_t pool, size_t bytes, const struct stream *stream);
void return_to_pool(cudaMemPool_t pool, size_t bytes, const struct stream *stream); /* NULL for a synchronous free */
void trim_pool(cudaMemPool_t pool);

struct memory_node {
    struct graph_block *block;
    bool allocates;
};

void add_memory_node(cudaGraph_t graph, struct memory_node node);
cudaError_t add_allocation_node(cudaGraph_t graph, size_t bytes, int ordinal, void **out);
cudaError_t add_free_node(cudaGraph_t graph, const void *ptr);
cudaError_t run_memory_node(struct memory_node node, const struct stream *stream);
struct graph_block *find_graph_block(const void *ptr);
cudaError_t free_graph_block(struct graph_block *block, const struct stream *stream);

enum { THREADS_PER_MULTIPROCESSOR = 2048 };
void reset_context_limits(int ordinal);

/* ---- accounting.c and allocations.c */

#define ALIGNMENT ((size_t)512)
#define DRIVER_PAGE ((size_t)2 << 20)

static inline size_t round_up(size_t bytes, size_t multiple)
{
    return (bytes + multiple - 1) / multiple * multiple;
}

bool charge(int ordinal, size_t bytes);
void uncharge(int ordinal, size_t bytes);
cudaError_t allocate_unbacked(void **out, size_t bytes);
void free_unbacked(void *ptr);
size_t get_unbacked_size(const void *ptr);

enum access { READS, WRITES };

/* Notes that the stream's latest work uses the range, and gives its bytes. Host memory is its own bytes. */
cudaError_t access_memory(const struct stream *stream, const void *ptr, size_t bytes, enum access access,
                          char **contents);
/* The ordinal of a GPU whose memory this is, or -1 for whatever the host can touch. */
int get_owner(const void *ptr);
void free_memory_of(int ordinal, const struct CUctx_st *created_context); /* NULL for the primary one */
bool is_allocated(const void *ptr);
bool has_pending_work(const void *ptr, size_t bytes);
char *get_contents(const void *ptr);

/* ---- For virtual.c, and from it */

enum { OWNING_GPU = -1 };

uintptr_t allocate_addresses(size_t bytes, size_t alignment); /* 0 if the host has none left */
void free_addresses(uintptr_t start);
void discard_contents(const void *ptr, size_t bytes);
int get_mapped_owner(const void *ptr);
/* Reports a violation for a range of a reservation that is not all mapped and granted to that GPU. */
cudaError_t check_mapped(const void *ptr, size_t bytes, int ordinal);

/* ---- For managed.c. A processor's bit is its number plus one, so the CPU's is the lowest. */

struct advice {
    uint32_t read_mostly, preferred, accessed_by;
};

/* One for each host page that the range touches, or NULL if it is not all managed memory. */
struct advice *get_advice(const void *ptr, size_t bytes, size_t *count);

#pragma GCC visibility pop
