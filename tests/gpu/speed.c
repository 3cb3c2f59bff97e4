/* speed native|cuda: host nanoseconds per call with no kernels running, one row per workload. "cuda" calls
 * CUDA's names, so relinking or preloading this program times those interfaces. */
#include "check.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

enum { CALL_COUNT = 40000, SLOT_COUNT = 256, ROUND_COUNT = 5, MAX_STREAMS = 32, MAX_THREADS = 8, SYNCHRONOUS = -1 };

struct workload {
    const char *name;
    void *(*run_thread)(void *worker);
    int thread_count;
    int stream_count; /* created streams per thread; 0 is the legacy stream */
    bool sizes_drift;
};

struct worker {
    const struct workload *workload;
    int index;
    cudaStream_t streams[MAX_STREAMS];
    void *blocks[SLOT_COUNT];
    uint32_t random;
} __attribute__((aligned(64)));

static bool is_native;
static _Atomic(void *) queue[SLOT_COUNT];

static void *allocate_block(const struct workload *workload, size_t bytes, cudaStream_t stream)
{
    void *block = NULL;
    bool async = workload->stream_count != SYNCHRONOUS;
    if (is_native)
        expect_ok(async ? vram_malloc_async(&block, bytes, stream) : vram_malloc(&block, bytes));
    else
        expect_cuda(async ? cudaMallocAsync(&block, bytes, stream) : cudaMalloc(&block, bytes));
    return block;
}

static void free_block(const struct workload *workload, void *block, cudaStream_t stream)
{
    bool async = workload->stream_count != SYNCHRONOUS;
    if (is_native)
        expect_ok(async ? vram_free_async(block, stream) : vram_free(block));
    else
        expect_cuda(async ? cudaFreeAsync(block, stream) : cudaFree(block));
}

static uint32_t next_random(struct worker *worker)
{
    worker->random = worker->random * 1664525 + 1013904223;
    return worker->random >> 8;
}

/* Per thread. cudaMalloc is a hundred times slower than the rest. */
static int get_pair_count(const struct workload *workload)
{
    return CALL_COUNT / 2 / workload->thread_count / (workload->stream_count == SYNCHRONOUS ? 20 : 1);
}

static cudaStream_t get_slot_stream(const struct worker *worker, size_t slot)
{
    int stream_count = worker->workload->stream_count;
    return stream_count > 0 ? worker->streams[slot % (size_t)stream_count] : NULL;
}

/* Replaces random blocks with new ones of 256 B to 4 MiB. */
static void *run_churn(void *argument)
{
    struct worker *worker = argument;
    const struct workload *workload = worker->workload;
    for (int pair = 0; pair < get_pair_count(workload); pair++) {
        size_t slot = next_random(worker) % SLOT_COUNT, bytes = (size_t)256 << next_random(worker) % 15;
        if (workload->sizes_drift)
            bytes += next_random(worker) % bytes;
        if (worker->blocks[slot])
            free_block(workload, worker->blocks[slot], get_slot_stream(worker, slot));
        worker->blocks[slot] = allocate_block(workload, bytes, get_slot_stream(worker, slot));
    }
    return NULL;
}

/* Thread 0 allocates, and thread 1 frees. */
static void *run_pipeline(void *argument)
{
    struct worker *worker = argument;
    for (int pair = 0; pair < 2 * get_pair_count(worker->workload); pair++) {
        _Atomic(void *) *slot = &queue[pair % SLOT_COUNT];
        while ((*slot == NULL) == (worker->index == 1))
            sched_yield();
        if (worker->index == 0)
            *slot = allocate_block(worker->workload, (size_t)256 << next_random(worker) % 15, NULL);
        else
            free_block(worker->workload, atomic_exchange(slot, NULL), NULL);
    }
    return NULL;
}

static double get_time_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static double time_round(const struct workload *workload, struct worker *workers)
{
    pthread_t threads[MAX_THREADS] = {0};
    double start_ns = get_time_ns();
    for (int i = 1; i < workload->thread_count; i++)
        expect(pthread_create(&threads[i], NULL, workload->run_thread, &workers[i]) == 0);
    workload->run_thread(&workers[0]);
    for (int i = 1; i < workload->thread_count; i++)
        pthread_join(threads[i], NULL);
    return (get_time_ns() - start_ns) / (2.0 * get_pair_count(workload) * workload->thread_count);
}

/* The best round counts, so growth in the first does not. */
static double time_workload(const struct workload *workload)
{
    struct worker workers[MAX_THREADS] = {0};
    double best_ns = 0;
    for (int i = 0; i < workload->thread_count; i++) {
        workers[i] = (struct worker){.workload = workload, .index = i, .random = (uint32_t)i + 1};
        for (int stream = 0; stream < workload->stream_count; stream++)
            workers[i].streams[stream] = create_stream();
    }
    for (int round = 0; round < ROUND_COUNT; round++) {
        double ns = time_round(workload, workers);
        best_ns = round == 0 || ns < best_ns ? ns : best_ns;
    }
    for (int i = 0; i < workload->thread_count; i++) {
        for (size_t slot = 0; slot < SLOT_COUNT; slot++)
            if (workers[i].blocks[slot])
                free_block(workload, workers[i].blocks[slot], get_slot_stream(&workers[i], slot));
        for (int stream = 0; stream < workload->stream_count; stream++)
            expect_cuda(cudaStreamDestroy(workers[i].streams[stream]));
    }
    expect_cuda(cudaDeviceSynchronize());
    return best_ns;
}

int main(int argc, char **argv)
{
    static const struct workload workloads[] = {
        {"cudaMalloc and cudaFree", run_churn, 1, SYNCHRONOUS, false},
        {"legacy stream", run_churn, 1, 0, false},
        {"created stream", run_churn, 1, 1, false},
        {"created stream, changing sizes", run_churn, 1, 1, true},
        {"8 streams", run_churn, 1, 8, false},
        {"32 streams", run_churn, 1, MAX_STREAMS, false},
        {"producer and consumer", run_pipeline, 2, 0, false},
        {"2 threads, legacy stream", run_churn, 2, 0, false},
        {"8 threads, a stream each", run_churn, MAX_THREADS, 1, false},
    };
    cudaMemPool_t pool = NULL;
    expect(argc > 1);
    is_native = strcmp(argv[1], "native") == 0;
    /* CUDA's pool is at its fastest when it keeps its memory. */
    expect_cuda(cudaDeviceGetDefaultMemPool(&pool, 0));
    expect_cuda(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &(uint64_t){UINT64_MAX}));
    for (size_t i = 0; i < sizeof workloads / sizeof *workloads; i++)
        printf("%s\t%.0f\n", workloads[i].name, time_workload(&workloads[i]));
    return 0;
}
