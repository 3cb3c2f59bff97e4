/* The steps of a program. Each is right by CUDA's rules, or fails by them: a block's users are ordered by its event,
 * and nothing waits for the blocked kernel. A call that a capture prohibits is still made now and then, and what
 * follows goes by its result. */
#include "state.h"

#include <string.h>

/* Records the result of a call. */
static bool succeeded(const char *description, cudaError_t error)
{
    observe(RESULT, description, error);
    return error == cudaSuccess;
}

/* ---- Choices */

static int get_current_gpu(void)
{
    return state.devices[state.thread];
}

static bool set_gpu(int gpu)
{
    state.devices[state.thread] = gpu;
    return succeeded("cudaSetDevice", cudaSetDevice(gpu));
}

static int select_random_gpu(void)
{
    return (int)get_random((unsigned)state.program.gpu_count);
}

/* A default stream is the current GPU's. */
static cudaStream_t select_stream(int gpu)
{
    unsigned kind = get_random(STREAM_KINDS);
    if (kind >= LEGACY && gpu != get_current_gpu())
        set_gpu(gpu);
    return state.streams[gpu][kind];
}

static bool is_blocked(cudaStream_t stream)
{
    return state.has_blocked_kernel && stream == state.streams[0][BLOCKED];
}

static bool is_capturing(cudaStream_t stream)
{
    return stream && stream == state.capturing;
}

static cudaStream_t select_stream_for(const struct block *block, int gpu)
{
    return block->follows_blocked_kernel ? state.streams[0][BLOCKED] : select_stream(gpu);
}

/* NULL if there is none. */
static struct block *select_block(bool live)
{
    for (unsigned i = 0, first = get_random(BLOCK_COUNT); i < BLOCK_COUNT; i++)
        if ((state.blocks[(first + i) % BLOCK_COUNT].start != NULL) == live)
            return &state.blocks[(first + i) % BLOCK_COUNT];
    return NULL;
}

static size_t get_live_bytes(int gpu)
{
    size_t bytes = 0;
    for (const struct block *block = state.blocks; block < state.blocks + BLOCK_COUNT; block++)
        bytes += block->start && block->gpu == gpu ? block->bytes : 0;
    return bytes;
}

/* 0 if the GPU is as full as it may get. Never 1, as the mock treats that as a synchronization token. */
static size_t select_size(int gpu)
{
    unsigned power = get_random(3) ? state.max_size_log2 - get_random(6) : get_random(state.max_size_log2);
    size_t bytes = 2 + get_random(1U << power);
    if (state.sizes_rise && get_random(4))
        bytes = ((size_t)1 << state.max_size_log2) / (size_t)state.steps * (size_t)(state.step + 1);
    return get_live_bytes(gpu) + bytes <= state.program.max_live_bytes ? bytes : 0;
}

/* CUDA's call would fail in a capture, where vram.h's succeeds. */
static bool is_excluded_by_capture(cudaStream_t stream, bool async)
{
    if (!state.program.has_native_rules || !state.capturing)
        return false;
    enum cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    cudaThreadExchangeStreamCaptureMode(&mode);
    bool is_relaxed = mode == cudaStreamCaptureModeRelaxed;
    cudaThreadExchangeStreamCaptureMode(&mode);
    return !is_relaxed || (async && (is_capturing(stream) || (!stream && state.has_blocking_streams)));
}

/* ---- Using blocks */

static bool wait_for_last_use(const struct block *block, cudaStream_t stream)
{
    return !block->last_use || succeeded("cudaStreamWaitEvent", cudaStreamWaitEvent(stream, block->last_use, 0));
}

static void record_use(struct block *block, cudaStream_t stream)
{
    block->last_use = state.events[block->gpu][block - state.blocks];
    block->follows_blocked_kernel = is_blocked(stream);
    succeeded("cudaEventRecord", cudaEventRecord(block->last_use, stream));
}

static void write_on_stream(struct block *block, cudaStream_t stream)
{
    if (is_capturing(stream) || !wait_for_last_use(block, stream) ||
        !succeeded("a kernel", machine_write(block->start, block->bytes, state.step, stream)))
        return;
    block->written = true;
    record_use(block, stream);
}

static void write_block(void)
{
    struct block *block = select_block(true);
    if (block)
        write_on_stream(block, select_stream_for(block, block->gpu));
}

static void read_block(void)
{
    struct block *block = select_block(true);
    cudaStream_t stream = block ? select_stream_for(block, block->gpu) : NULL;
    unsigned char *copy = &state.pinned[state.step];
    if (!block || !block->written || is_blocked(stream) || is_capturing(stream) || !wait_for_last_use(block, stream) ||
        !succeeded("cudaMemcpyAsync", cudaMemcpyAsync(copy, block->start, 1, cudaMemcpyDeviceToHost, stream)))
        return;
    record_use(block, stream);
    if (succeeded("cudaStreamSynchronize", cudaStreamSynchronize(stream)))
        observe(RESULT, "the byte that was read", *copy);
}

/* ---- Allocating */

static void add_block(struct block *slot, struct block block)
{
    bool overlaps = false;
    for (const struct block *other = state.blocks; other < state.blocks + BLOCK_COUNT; other++)
        overlaps |=
            other->start && other->start < block.start + block.bytes && block.start < other->start + other->bytes;
    observe(RESULT, "whether the block overlaps another", overlaps);
    observe(RESULT, "the block's misalignment", (uintptr_t)block.start % 256);
    machine_observe_access(block.start, block.gpu);
    *slot = block;
}

static void allocate(void)
{
    struct block *slot = select_block(false),
                 block = {.gpu = get_current_gpu(), .bytes = select_size(get_current_gpu())};
    size_t pitch = 0, rows = get_random(8) || state.program.has_native_rules ? 0 : 1 + get_random(64);
    if (!slot || is_excluded_by_capture(NULL, false) || block.bytes <= rows)
        return;
    void **out = (void **)&block.start;
    if (rows ? succeeded("cudaMallocPitch", state.calls.malloc_pitch(out, &pitch, block.bytes / rows, rows))
             : succeeded("cudaMalloc", state.calls.malloc(out, block.bytes))) {
        observe(RESULT, "the pitch", pitch);
        observe(RESULT, "whether a context is current", state.program.has_native_rules || has_context());
        block.bytes = rows ? pitch * rows : block.bytes;
        add_block(slot, block);
        write_on_stream(slot, select_stream(block.gpu));
    }
}

static void allocate_in_graph(cudaStream_t stream)
{
    void *block = NULL;
    if (succeeded("cudaMallocAsync in a capture", state.calls.malloc_async(&block, MIB, stream)))
        succeeded("cudaFreeAsync in a capture", state.calls.free_async(block, stream));
}

static void allocate_async(void)
{
    struct block *slot = select_block(false), block = {.gpu = select_random_gpu(), .async = true};
    cudaStream_t stream = select_stream(block.gpu);
    if (is_excluded_by_capture(stream, true))
        return;
    if (is_capturing(stream))
        allocate_in_graph(stream);
    if (is_capturing(stream) || !slot || !(block.bytes = select_size(block.gpu)) ||
        !succeeded("cudaMallocAsync", state.calls.malloc_async((void **)&block.start, block.bytes, stream)))
        return;
    add_block(slot, block);
    record_use(slot, stream);
    write_on_stream(slot, stream);
    uint64_t used_bytes = 0;
    if (state.own_pools[block.gpu] &&
        succeeded("cudaMemPoolGetAttribute",
                  cudaMemPoolGetAttribute(state.own_pools[block.gpu], cudaMemPoolAttrUsedMemCurrent, &used_bytes)))
        observe(RESULT, "whether the program's own pool has the block", used_bytes >= block.bytes);
}

/* No event orders the two kernels: the legacy stream's calls do. Only the per-thread stream differs between threads. */
static void use_legacy_stream_as_barrier(void)
{
    int gpu = get_current_gpu();
    size_t bytes = MIB << state.program.seed % 4;
    for (int round = 0; round < 2 && !state.capturing; round++) {
        unsigned kind = !state.has_blocking_streams || get_random(3) == 0 ? PER_THREAD : BLOCKING + get_random(2);
        void *block = NULL;
        if (!succeeded("cudaMallocAsync", state.calls.malloc_async(&block, bytes, NULL)))
            return;
        succeeded("a kernel", machine_write(block, bytes, state.step, state.streams[gpu][kind]));
        succeeded("cudaFreeAsync", state.calls.free_async(block, NULL));
    }
}

/* ---- Freeing */

static void free_again(void *start)
{
    machine_expect_misuse(true);
    succeeded("a second cudaFree", state.calls.free(start));
    machine_expect_misuse(false);
}

/* cudaFree also waits for the GPUs that have peer access, so nothing else orders this copy. */
static void start_copy_on_peer(const struct block *block)
{
    cudaStream_t stream = state.streams[!block->gpu][SECOND_NON_BLOCKING];
    if (!is_capturing(stream) && wait_for_last_use(block, stream))
        succeeded("cudaMemcpyAsync",
                  cudaMemcpyAsync(&state.pinned[state.step], block->start, 1, cudaMemcpyDefault, stream));
}

static cudaError_t call_free(const struct block *block)
{
    const struct environment *environment = state.program.environment;
    unsigned choice = get_random(6);
    if (environment && !block->async && choice == 0)
        return environment->free_in_green_context(&state.calls, block->start, block->gpu);
    if (environment && environment->library_free && !state.capturing && choice == 1)
        return environment->library_free(block->start);
    return state.calls.free(block->start);
}

static void free_block(void)
{
    struct block *block = select_block(true);
    bool is_native = state.program.has_native_rules;
    if (!block || (is_native && block->async) || is_excluded_by_capture(NULL, false) ||
        (block->gpu != get_current_gpu() && !set_gpu(block->gpu)))
        return;
    if (block->async ? block->follows_blocked_kernel : block->gpu == 0 || state.has_peer_access)
        unblock_kernel();
    if (state.has_peer_access && !block->async && !state.capturing)
        start_copy_on_peer(block);
    if ((block->async && !succeeded("cudaEventSynchronize", cudaEventSynchronize(block->last_use))) ||
        !succeeded("cudaFree", call_free(block)))
        return;
    for (const struct block *other = state.blocks; other < state.blocks + BLOCK_COUNT && !is_native; other++)
        if (!block->async && other != block && other->start && other->gpu == block->gpu)
            machine_observe_pending(other->start, other->bytes); /* programs rely on that wait */
    if (get_random(16) == 0 && !is_native)
        free_again(block->start);
    block->start = NULL;
}

/* After a free on another GPU's stream, a wait for the block's GPU covers that stream too. */
static void free_async(void)
{
    struct block *block = select_block(true);
    bool may_change_gpu = state.program.has_memory_pressure && !state.program.has_native_rules;
    if (!block)
        return;
    cudaStream_t stream =
        select_stream_for(block, may_change_gpu && get_random(4) == 0 ? select_random_gpu() : block->gpu);
    if (!is_excluded_by_capture(stream, true) && (is_capturing(stream) || wait_for_last_use(block, stream)) &&
        succeeded("cudaFreeAsync", state.calls.free_async(block->start, stream)))
        block->start = NULL;
}

/* ---- Threads, streams and waits */

static void change_thread(void)
{
    state.thread = state.is_single_threaded ? 0 : (int)get_random(THREAD_COUNT);
}

static void change_gpu(void)
{
    set_gpu(select_random_gpu());
}

static void replace_stream(void)
{
    unsigned kind = get_random(BLOCKED);
    cudaStream_t *stream = &state.streams[get_current_gpu()][kind];
    if (!is_capturing(*stream) && succeeded("cudaStreamDestroy", cudaStreamDestroy(*stream)))
        succeeded("cudaStreamCreate", cudaStreamCreateWithFlags(stream, get_stream_flags(kind)));
}

static void synchronize_stream(void)
{
    cudaStream_t stream = select_stream(select_random_gpu());
    if (!is_blocked(stream) && !is_capturing(stream))
        succeeded("cudaStreamSynchronize", cudaStreamSynchronize(stream));
}

static void synchronize_gpu(void)
{
    if (!state.capturing && (get_current_gpu() != 0 || !state.has_blocked_kernel))
        succeeded("cudaDeviceSynchronize", cudaDeviceSynchronize());
}

static void launch_blocked_kernel(void)
{
    if (state.has_blocked_kernel || state.program.has_memory_pressure || !set_gpu(0))
        return;
    machine_launch_blocked_kernel(state.streams[0][BLOCKED]);
    state.has_blocked_kernel = true;
}

void unblock_kernel(void)
{
    if (state.has_blocked_kernel)
        machine_unblock_kernel();
    state.has_blocked_kernel = false;
    for (struct block *block = state.blocks; block < state.blocks + BLOCK_COUNT; block++)
        block->follows_blocked_kernel = false;
}

/* ---- Resets and libraries */

/* CUDA's stream-ordered blocks would outlive the reset, so they are freed first. */
static void reset_gpu(void)
{
    int gpu = get_current_gpu();
    if (!state.has_resets || state.capturing)
        return;
    unblock_kernel();
    for (int other = 0; other < state.program.gpu_count; other++)
        succeeded("cudaDeviceSynchronize", set_gpu(other) ? cudaDeviceSynchronize() : cudaErrorUnknown);
    set_gpu(gpu);
    for (struct block *block = state.blocks; block < state.blocks + BLOCK_COUNT; block++) {
        if (block->start && block->gpu == gpu && block->async)
            succeeded("cudaFreeAsync", state.calls.free_async(block->start, NULL));
        if (block->gpu == gpu)
            block->start = NULL;
    }
    succeeded("cudaDeviceReset", get_random(2) ? state.calls.reset() : state.program.environment->library_reset(gpu));
    create_gpu_objects(gpu);
}

static void call_library(void)
{
    size_t bytes = select_size(get_current_gpu());
    if (!state.program.environment || state.program.has_memory_pressure || state.capturing || !bytes)
        return;
    unblock_kernel();
    if (set_gpu(get_current_gpu()))
        succeeded("a library's scratch memory", state.program.environment->library_use_scratch(bytes));
}

/* ---- Captures */

static void change_capture_mode(void)
{
    enum cudaStreamCaptureMode mode =
        get_random(2) ? cudaStreamCaptureModeRelaxed : (enum cudaStreamCaptureMode)get_random(2);
    succeeded("cudaThreadExchangeStreamCaptureMode", cudaThreadExchangeStreamCaptureMode(&mode));
}

void end_capture(void)
{
    cudaGraph_t graph = NULL;
    if (succeeded("cudaStreamEndCapture", cudaStreamEndCapture(state.capturing, &graph)))
        succeeded("cudaGraphDestroy", cudaGraphDestroy(graph));
    state.capturing = NULL;
}

static void begin_or_end_capture(void)
{
    cudaStream_t stream = state.streams[select_random_gpu()][get_random(BLOCKED)];
    if (state.capturing && state.capturing_thread == state.thread) {
        end_capture();
    } else if (state.capturing) {
        state.thread = state.capturing_thread;
    } else if (state.has_captures &&
               succeeded("cudaStreamBeginCapture",
                         cudaStreamBeginCapture(stream, (enum cudaStreamCaptureMode)get_random(3)))) {
        state.capturing = stream;
        state.capturing_thread = state.thread;
        change_thread();
    }
}

/* ---- Errors */

static void read_last_error(void)
{
    succeeded("cudaGetLastError", cudaGetLastError());
}

static void fail_unrelated_call(void)
{
    succeeded("cudaSetDevice of no GPU", cudaSetDevice(99));
}

static void make_invalid_request(void)
{
    static const size_t sizes[] = {0, MIB * MIB, SIZE_MAX};
    const struct block *block = select_block(true);
    size_t pitch = 1, bytes = sizes[get_random(3)];
    void *result = &result;
    if (state.program.has_native_rules)
        return;
    machine_expect_misuse(true);
    switch (get_random(5)) {
    case 0:
        succeeded("cudaMalloc of nothing or too much", state.calls.malloc(&result, bytes));
        break;
    case 1:
        succeeded("cudaMallocAsync of nothing or too much", state.calls.malloc_async(&result, bytes, NULL));
        break;
    case 2:
        succeeded("cudaMallocPitch of nothing or too much",
                  state.calls.malloc_pitch(&result, &pitch, bytes, get_random(3)));
        break;
    case 3:
        succeeded("cudaMalloc with nowhere to put it", state.calls.malloc(NULL, 1));
        break;
    default:
        succeeded("cudaFree of no block", state.calls.free(block && block->bytes > 1 ? block->start + 1 : NULL));
    }
    machine_expect_misuse(false);
    observe(RESULT, "whether it gave NULL", result == NULL);
}

/* ---- The calls through which a program could notice the pool */

static void query_free_memory(void)
{
    size_t free_bytes = 0, total_bytes = 0, rounding = 2 * MIB * BLOCK_COUNT, context = 256 * MIB;
    if (!state.program.has_native_rules && succeeded("cudaMemGetInfo", state.calls.get_info(&free_bytes, &total_bytes)))
        observe(MODEL_RESULT, "whether all that is not live is free",
                free_bytes + get_live_bytes(get_current_gpu()) + rounding + context >= total_bytes);
}

/* The program exports the block's own address. The library exports the base of its allocation, as MPI does. */
static void export_block(void)
{
    const struct environment *environment = state.program.environment;
    const struct block *block = select_block(true);
    cudaIpcMemHandle_t handle;
    size_t offset = 0;
    if (!environment || !block || block->async || !block->written || block->follows_blocked_kernel || state.capturing ||
        !set_gpu(block->gpu) || !succeeded("cudaEventSynchronize", cudaEventSynchronize(block->last_use)))
        return;
    bool uses_library = get_random(2) || state.program.has_native_rules;
    if (succeeded("cudaIpcGetMemHandle", uses_library ? environment->library_export(&handle, &offset, block->start)
                                                      : state.calls.get_handle(&handle, block->start)))
        observe(RESULT, "the byte that another process read",
                (uint64_t)environment->read_in_other_process(handle, offset));
}

static void use_own_pool(void)
{
    int gpu = select_random_gpu();
    struct cudaMemPoolProps properties = {.allocType = cudaMemAllocationTypePinned,
                                          .location = {cudaMemLocationTypeDevice, gpu}};
    if (state.has_pools && !state.capturing && !state.own_pools[gpu] &&
        succeeded("cudaMemPoolCreate", cudaMemPoolCreate(&state.own_pools[gpu], &properties)))
        succeeded("cudaDeviceSetMemPool", cudaDeviceSetMemPool(gpu, state.own_pools[gpu]));
}

static void open_pool_to_peer(void)
{
    cudaMemPool_t pool = NULL;
    struct cudaMemAccessDesc peer = {{cudaMemLocationTypeDevice, 1}, cudaMemAccessFlagsProtReadWrite};
    if (!state.has_pools || state.program.gpu_count == 1 || state.own_pools[0] ||
        cudaDeviceGetDefaultMemPool(&pool, 0) ||
        !succeeded("cudaMemPoolSetAccess", state.calls.set_access(pool, &peer, 1)))
        return;
    state.has_pool_peer = true;
    for (const struct block *block = state.blocks; block < state.blocks + BLOCK_COUNT; block++)
        if (block->start && block->async && block->gpu == 0)
            machine_observe_access(block->start, 1);
}

void run_step(void)
{
    static const struct {
        void (*run)(void);
        unsigned weight;
    } steps[] = {
        {allocate, 16},
        {allocate_async, 36},
        {free_block, 10},
        {free_async, 40},
        {write_block, 14},
        {read_block, 5},
        {change_thread, 10},
        {change_gpu, 3},
        {replace_stream, 2},
        {synchronize_stream, 3},
        {synchronize_gpu, 1},
        {machine_finish_work, 5},
        {launch_blocked_kernel, 6},
        {unblock_kernel, 1},
        {change_capture_mode, 4},
        {begin_or_end_capture, 16},
        {read_last_error, 5},
        {fail_unrelated_call, 2},
        {make_invalid_request, 2},
        {query_free_memory, 2},
        {export_block, 3},
        {use_legacy_stream_as_barrier, 6},
        {reset_gpu, 2},
        {call_library, 1},
        {use_own_pool, 1},
        {open_pool_to_peer, 1},
    };
    unsigned total = 0, step = 0;
    for (size_t i = 0; i < sizeof steps / sizeof *steps; i++)
        total += steps[i].weight;
    for (unsigned pick = get_random(total); pick >= steps[step].weight; step++)
        pick -= steps[step].weight;
    int gpu = -1;
    steps[step].run();
    machine_observe_waits();
    observe(RESULT, "the last error", cudaPeekAtLastError());
    observe(RESULT, "the current GPU", cudaGetDevice(&gpu) == cudaSuccess ? (unsigned)gpu : UINT64_MAX);
}
