/* A program's life: its set-up, its threads, which take turns, and its teardown. */
#include "state.h"

#include <cudaTypedefs.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>

#define ALLOCATOR(prefix) \
    { \
        prefix##cudaMalloc, prefix##cudaMallocAsync, prefix##cudaFree, prefix##cudaFreeAsync, prefix##cudaDeviceReset, \
            prefix##cudaMallocPitch, prefix##cudaMemGetInfo, prefix##cudaIpcGetMemHandle, \
            prefix##cudaIpcOpenMemHandle, prefix##cudaIpcCloseMemHandle, prefix##cudaMemPoolSetAccess \
    }
#define DECLARE_REAL(name) __typeof__(name) __real_##name
DECLARE_REAL(cudaMalloc);
DECLARE_REAL(cudaMallocPitch);
DECLARE_REAL(cudaMallocAsync);
DECLARE_REAL(cudaFree);
DECLARE_REAL(cudaFreeAsync);
DECLARE_REAL(cudaMemGetInfo);
DECLARE_REAL(cudaIpcGetMemHandle);
DECLARE_REAL(cudaIpcOpenMemHandle);
DECLARE_REAL(cudaIpcCloseMemHandle);
DECLARE_REAL(cudaMemPoolSetAccess);
DECLARE_REAL(cudaDeviceReset);

const struct allocator cuda_allocator = ALLOCATOR(__real_), relinked_allocator = ALLOCATOR();

#define require(call) ((call) == 0 ? (void)0 : (fprintf(stderr, "%s failed\n", #call), abort()))

struct state state;

static sem_t turns[THREAD_COUNT];
static PFN_cuCtxGetCurrent_v4000 get_context;

unsigned get_random(unsigned limit)
{
    state.random = state.random * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (unsigned)((state.random >> 32) * limit >> 32);
}

void observe(enum observation_kind kind, const char *description, uint64_t value)
{
    store_observation(
        (struct observation){.step = state.step, .kind = kind, .description = description, .value = value});
}

void observe_order(const char *description, uint64_t work, uint64_t finished)
{
    if (!state.program.has_memory_pressure && !state.has_pool_peer)
        store_observation((struct observation){state.step, ORDER, description, work, finished});
}

bool has_context(void)
{
    CUcontext context = NULL;
    return get_context(&context) == CUDA_SUCCESS && context;
}

unsigned get_stream_flags(unsigned kind)
{
    return state.has_blocking_streams && (kind == BLOCKING || kind == SECOND_BLOCKING) ? 0 : cudaStreamNonBlocking;
}

void create_gpu_objects(int gpu)
{
    require(cudaSetDevice(gpu));
    for (unsigned kind = 0; kind < LEGACY; kind++)
        require(cudaStreamCreateWithFlags(&state.streams[gpu][kind], get_stream_flags(kind)));
    state.streams[gpu][PER_THREAD] = cudaStreamPerThread;
    for (int i = 0; i < BLOCK_COUNT; i++)
        require(cudaEventCreateWithFlags(&state.events[gpu][i], cudaEventDisableTiming));
    if (gpu == 0)
        require(cudaMallocHost((void **)&state.pinned, MAX_STEPS));
}

/* On a thread of its own, so that the program's threads begin with no context. */
static void *set_up(void *unused)
{
    for (int gpu = state.program.gpu_count; gpu-- > 0;) {
        create_gpu_objects(gpu);
        require(state.has_peer_access && cudaDeviceEnablePeerAccess(!gpu, 0));
    }
#if CUDART_VERSION >= 12050
    require(cudaGetDriverEntryPointByVersion("cuCtxGetCurrent", (void **)&get_context, 12000, 0, NULL));
#else
    require(cudaGetDriverEntryPoint("cuCtxGetCurrent", (void **)&get_context, 0, NULL));
#endif
    machine_start();
    return unused;
}

static void *tear_down(void *unused)
{
    unblock_kernel();
    for (int gpu = 0; gpu < state.program.gpu_count; gpu++)
        require(cudaSetDevice(gpu) || cudaDeviceSynchronize());
    for (const struct block *block = state.blocks; block < state.blocks + BLOCK_COUNT; block++)
        if (block->start)
            observe(RESULT, "a last cudaFree", cudaSetDevice(block->gpu) || state.calls.free(block->start));
    for (int gpu = 0; gpu < state.program.gpu_count; gpu++) {
        cudaMemPool_t pool = NULL;
        require(cudaDeviceGetDefaultMemPool(&pool, gpu) || cudaDeviceSetMemPool(gpu, pool));
        require(state.own_pools[gpu] && cudaMemPoolDestroy(state.own_pools[gpu]));
        for (int kind = 0; kind < LEGACY; kind++)
            require(cudaStreamDestroy(state.streams[gpu][kind]));
        for (int i = 0; i < BLOCK_COUNT; i++)
            require(cudaEventDestroy(state.events[gpu][i]));
    }
    require(cudaFreeHost(state.pinned));
    return unused;
}

/* A capture is ended by the thread that began it, so the turn goes to that one last. */
static void *run_thread(void *argument)
{
    int self = (int)((sem_t *)argument - turns);
    for (;;) {
        sem_wait(&turns[self]);
        for (; state.thread == self && state.step < state.steps; state.step++)
            run_step();
        if (state.step == state.steps && state.capturing && state.capturing_thread == self)
            end_capture();
        if (state.step == state.steps && !state.capturing)
            break;
        sem_post(&turns[state.step < state.steps ? state.thread : state.capturing_thread]);
    }
    sem_post(&turns[(self + 1) % THREAD_COUNT]);
    return NULL;
}

static void *run_alone(void *unused)
{
    set_up(NULL);
    for (; state.step < state.steps; state.step++)
        run_step();
    if (state.capturing)
        end_capture();
    return tear_down(unused);
}

static void run_on_new_thread(void *(*work)(void *))
{
    pthread_t thread;
    require(pthread_create(&thread, NULL, work, NULL) || pthread_join(thread, NULL));
}

void run_program(const struct program *program)
{
    state = (struct state){.program = *program, .calls = *program->allocator};
    state.random = program->seed * UINT64_C(0x9E3779B97F4A7C15);
    state.steps = MAX_STEPS / 4 + (int)get_random(MAX_STEPS * 3 / 4);
    state.max_size_log2 = program->has_memory_pressure ? 27 + get_random(4) : 20 + get_random(11);
    state.sizes_rise = get_random(4) == 0;
    state.has_captures = get_random(2);
    state.has_pools = get_random(program->gpu_count == 1 ? 6 : 2) == 0 && !program->has_native_rules;
    state.has_peer_access = get_random(2) && program->gpu_count == 2 && !state.has_pools;
    state.has_resets = get_random(3) == 0 && !state.has_peer_access && !state.has_pools && program->environment;
    state.has_blocking_streams = get_random(2);
    state.is_single_threaded = get_random(4) == 0;
    /* CUDA's pool cannot use our free blocks, and vram_free does not release regions at every call. Both need more
     * spare memory against fragmentation. */
    if (state.has_pools || program->has_native_rules)
        state.program.max_live_bytes -= program->max_live_bytes / (state.has_pools ? 4 : 8);
    if (state.is_single_threaded) {
        run_on_new_thread(run_alone);
        return;
    }
    run_on_new_thread(set_up);

    pthread_t threads[THREAD_COUNT];
    for (int i = 0; i < THREAD_COUNT; i++)
        require(sem_init(&turns[i], 0, i == 0));
    for (int i = 0; i < THREAD_COUNT; i++)
        require(pthread_create(&threads[i], NULL, run_thread, &turns[i]));
    for (int i = 0; i < THREAD_COUNT; i++)
        require(pthread_join(threads[i], NULL));
    run_on_new_thread(tear_down);
}

static void allocate_at_exit(void)
{
    void *block = NULL;
    if (state.program.has_native_rules)
        return;
    observe(RESULT, "cudaMalloc in an exit handler",
            state.calls.malloc(&block, (state.program.has_memory_pressure ? 1 : 300) * MIB));
    observe(RESULT, "cudaFree in an exit handler", state.calls.free(block));
}

void register_exit_allocation(void)
{
    require(cudaGetDeviceCount(&(int){0}) || atexit(allocate_at_exit));
}
