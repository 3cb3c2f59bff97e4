/* Seeded random calls from several threads, on several streams and GPUs, up to and past the limits. Every block is
 * written as soon as it is allocated and just before it is freed, and the test orders only what a correct program must,
 * so the mock sees any unsafe reuse. VRAM_TEST_SEED and VRAM_TEST_OPERATIONS change the run. */
#include "fixture.h"

#include <inttypes.h>
#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

enum { THREADS = 4, GENERATIONS = 4, GPUS = 3, DEVICES = 4, SLOTS = 48, PHASE_STEPS = 700, MAILBOXES = 8 };
enum { LEGACY, PER_THREAD, FIRST_CREATED, STREAMS = FIRST_CREATED + 4 };

/* A limit that growth runs into, a fixed reservation split in two, and a bare GPU that another process almost fills. */
static const struct {
    int ordinal;
    size_t capacity_bytes;
} layout[DEVICES] = {{0, 48 * MIB}, {1, 32 * MIB}, {1, 16 * MIB}, {2, 64 * MIB}};

struct block {
    char *start;
    size_t bytes;
    int device;
    int stream;           /* of its last use, among its thread's */
    cudaEvent_t last_use; /* while it passes between threads */
};

struct worker {
    pthread_t thread;
    uint64_t random;
    uint64_t steps, failure_count;
    unsigned synchronous_percent;
    bool alone;
    cudaStream_t streams[GPUS][STREAMS];
    struct block *slots[SLOTS];
};

static int gpu_count = GPUS, device_count = DEVICES; /* or only the first of each */
static vram_device *devices[DEVICES];
static struct block *_Atomic mailboxes[MAILBOXES];

/* ---- The shadow model: the ranges that are live */

static pthread_mutex_t shadow_lock = PTHREAD_MUTEX_INITIALIZER;
static void *shadow;

static int compare_ranges(const void *left, const void *right)
{
    const struct block *a = left, *b = right;
    return (uintptr_t)a->start + a->bytes <= (uintptr_t)b->start
               ? -1
               : (uintptr_t)a->start >= (uintptr_t)b->start + b->bytes;
}

static void add_to_shadow(struct block *block)
{
    require((uintptr_t)block->start % 512 == 0);
    require(mock_get_device(block->start) == layout[block->device].ordinal);
    pthread_mutex_lock(&shadow_lock);
    bool overlaps_nothing = *(struct block **)tsearch(block, &shadow, compare_ranges) == block;
    pthread_mutex_unlock(&shadow_lock);
    require(overlaps_nothing);
}

static void remove_from_shadow(const struct block *block)
{
    pthread_mutex_lock(&shadow_lock);
    tdelete(block, &shadow, compare_ranges);
    pthread_mutex_unlock(&shadow_lock);
}

/* ---- One thread's operations */

static unsigned get_random(struct worker *self, unsigned bound)
{
    return (unsigned)(next_random(&self->random) % bound);
}

static cudaStream_t get_stream(const struct worker *self, const struct block *block)
{
    return self->streams[layout[block->device].ordinal][block->stream];
}

static void use(const struct worker *self, const struct block *block)
{
    mock_launch_write(get_stream(self, block), block->start, block->bytes);
}

/* The short calls have a fast path of their own. */
static vram_status place(char **out, const vram_request *request)
{
    if (device_count > 1 || request->alignment || request->flags & VRAM_ZERO)
        return vram_allocate(out, request);
    return request->flags & VRAM_ASYNC ? vram_malloc_async(out, request->bytes, request->stream)
                                       : vram_malloc(out, request->bytes);
}

static struct block *allocate(struct worker *self)
{
    struct block *block = malloc(sizeof *block);
    require(block);
    *block = (struct block){.device = (int)get_random(self, device_count), .stream = (int)get_random(self, STREAMS)};
    block->bytes = 1 + get_random(self, 512U << get_random(self, 15));
    if (get_random(self, 3) == 0) /* a few sizes come again and again */
        block->bytes = 4 * KIB * (1 + get_random(self, 3));
    vram_request request = {.bytes = block->bytes, .device = devices[block->device], .flags = VRAM_QUIET};
    if (get_random(self, 100) >= self->synchronous_percent) {
        request.flags |= VRAM_ASYNC;
        request.stream = get_stream(self, block);
    }
    if (get_random(self, 50) == 0)
        request.alignment = 1024U << get_random(self, 8);
    if (block->bytes < 16 * KIB && get_random(self, 50) == 0)
        request.flags |= VRAM_ZERO;

    vram_status status = place(&block->start, &request);
    if (status != VRAM_OK) {
        require(status == VRAM_ERR_OUT_OF_MEMORY && !block->start);
        self->failure_count++;
        free(block);
        return NULL;
    }
    require(!request.alignment || (uintptr_t)block->start % request.alignment == 0);
    add_to_shadow(block);
    use(self, block);
    return block;
}

static void release(struct worker *self, struct block *block)
{
    if (!block)
        return;
    use(self, block);
    remove_from_shadow(block);
    if (get_random(self, 100) < self->synchronous_percent)
        assert_ok(vram_free(block->start));
    else
        assert_ok(vram_free_async(block->start, get_stream(self, block)));
    free(block);
}

/* Swaps a block for one that another thread left. Either may be NULL. */
static struct block *exchange_block(struct worker *self, struct block *block, unsigned mailbox)
{
    if (block) {
        assert_cuda(cudaSetDevice(layout[block->device].ordinal));
        assert_cuda(cudaEventCreateWithFlags(&block->last_use, cudaEventDisableTiming));
        assert_cuda(cudaEventRecord(block->last_use, get_stream(self, block)));
    }
    block = atomic_exchange(&mailboxes[mailbox], block);
    if (block) {
        block->stream = (int)get_random(self, STREAMS);
        assert_cuda(cudaSetDevice(layout[block->device].ordinal));
        assert_cuda(cudaStreamWaitEvent(get_stream(self, block), block->last_use, 0));
        assert_cuda(cudaEventDestroy(block->last_use));
    }
    return block;
}

static void create_stream(struct worker *self, int ordinal, int index)
{
    assert_cuda(cudaSetDevice(ordinal));
    self->streams[ordinal][index] = index == FIRST_CREATED ? new_blocking_stream() : new_stream();
}

/* With its work still pending. */
static void destroy_stream(struct worker *self, int ordinal, int index)
{
    for (struct block **slot = self->slots; slot < self->slots + SLOTS; slot++)
        if (*slot && layout[(*slot)->device].ordinal == ordinal && (*slot)->stream == index) {
            release(self, *slot);
            *slot = NULL;
        }
    if (index >= FIRST_CREATED)
        assert_cuda(cudaStreamDestroy(self->streams[ordinal][index]));
}

static void check_stats(int device)
{
    vram_stats stats;
    assert_ok(vram_device_stats(devices[device], &stats));
    require(stats.live_bytes <= stats.reserved_bytes && stats.largest_free_bytes <= stats.reserved_bytes);
    require(stats.peak_reserved_bytes <= stats.total_bytes);
    require(stats.live_blocks == stats.allocations - stats.frees);
}

static void step(struct worker *self)
{
    struct block **slot = &self->slots[get_random(self, SLOTS)];
    unsigned random_value = get_random(self, 1000);
    if (random_value < 2) {
        assert_ok(vram_trim(devices[get_random(self, device_count)]));
    } else if (random_value < 5) {
        mock_finish_work();
    } else if (random_value < 8) {
        if (self->alone)
            check_pools();
        check_stats((int)get_random(self, device_count));
    } else if (random_value < 28) {
        int ordinal = (int)get_random(self, gpu_count),
            index = FIRST_CREATED + (int)get_random(self, STREAMS - FIRST_CREATED);
        destroy_stream(self, ordinal, index);
        create_stream(self, ordinal, index);
    } else if (random_value < 48) {
        *slot = exchange_block(self, *slot, get_random(self, MAILBOXES));
    } else if (*slot) {
        release(self, *slot);
        *slot = NULL;
    } else {
        *slot = allocate(self);
    }
}

static void *work(void *argument)
{
    /* Mostly none, since each synchronous call's wait hides whatever the streams got wrong before it. */
    static const unsigned synchronous_percents[] = {0, 0, 0, 0, 0, 1, 10, 100};
    struct worker *self = argument;
    for (int ordinal = 0; ordinal < gpu_count; ordinal++) {
        self->streams[ordinal][PER_THREAD] = cudaStreamPerThread;
        for (int index = FIRST_CREATED; index < STREAMS; index++)
            create_stream(self, ordinal, index);
    }
    for (uint64_t done = 0; done < self->steps; done++) {
        if (done % PHASE_STEPS == 0)
            self->synchronous_percent = synchronous_percents[get_random(self, 8)];
        step(self);
    }
    for (unsigned mailbox = 0; mailbox < MAILBOXES; mailbox++)
        release(self, exchange_block(self, NULL, mailbox));
    for (int each = 0; each < gpu_count * STREAMS; each++)
        destroy_stream(self, each / STREAMS, each % STREAMS);
    return NULL;
}

/* ---- The runs */

static uint64_t get_env_number(const char *variable, uint64_t default_value)
{
    const char *text = getenv(variable);
    return text ? strtoull(text, NULL, 10) : default_value;
}

static void set_up_devices(void)
{
    given_settings("MOCK_GPUS=3x1G", "MOCK_OTHER_PROCESSES=2:4242:704M:trainer");
    if (gpu_count > 1)
        given_settings("VRAM_PARTITIONS=;32M,16M");
    assert_ok(vram_set_limit(0, layout[0].capacity_bytes));
    for (int device = 0; device < device_count; device++)
        assert_ok(vram_device_get(device, &devices[device]));
}

static void check_that_nothing_is_lost(size_t guard_bytes)
{
    for (int device = 0; device < device_count; device++) {
        assert_ok(vram_device_push(devices[device]));
        ck_assert_uint_eq(get_current_stats().live_bytes, 0);
        make_pending_block(layout[device].capacity_bytes - guard_bytes, cudaStreamPerThread);
        assert_ok(vram_device_pop());
    }
    assert_ok(vram_shutdown());
    for (int ordinal = 0; ordinal < gpu_count; ordinal++)
        ck_assert_uint_eq(mock_get_allocated_bytes(ordinal), 0);
    ck_assert_uint_le(mock_get_peak_bytes(0), layout[0].capacity_bytes);
    ck_assert_uint_eq(mock_count_events(), 0);
}

/* Threads come and go in generations, and their per-thread streams with them. Returns the number of allocation
 * failures. */
static uint64_t run(int thread_count, uint64_t share_of_operations)
{
    uint64_t seed = get_env_number("VRAM_TEST_SEED", 1), failure_count = 0;
    uint64_t operations = get_env_number("VRAM_TEST_OPERATIONS", 40000) / share_of_operations;
    fprintf(stderr, "VRAM_TEST_SEED=%" PRIu64 ", %" PRIu64 " operations\n", seed, operations);
    set_up_devices();
    for (int generation = 0; generation < GENERATIONS; generation++) {
        struct worker workers[THREADS];
        for (int i = 0; i < thread_count; i++) {
            workers[i] = (struct worker){.random = next_random(&seed),
                                         .steps = operations / GENERATIONS / thread_count,
                                         .alone = thread_count == 1};
            ck_assert_int_eq(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
        }
        for (int i = 0; i < thread_count; i++) {
            ck_assert_int_eq(pthread_join(workers[i].thread, NULL), 0);
            failure_count += workers[i].failure_count;
        }
        check_pools();
    }
    return failure_count;
}

START_TEST(several_threads_never_reuse_unsafely)
{
    ck_assert_uint_gt(run(THREADS, 1), 0);
    check_that_nothing_is_lost(0);
}
END_TEST

START_TEST(one_thread_never_reuses_unsafely) /* and its seed repeats a failure exactly */
{
    run(1, 2);
    check_that_nothing_is_lost(0);
}
END_TEST

START_TEST(the_short_calls_on_a_lone_gpu_never_reuse_unsafely)
{
    given_settings("CUDA_VISIBLE_DEVICES=0");
    gpu_count = device_count = 1;
    run(THREADS, 2);
    check_that_nothing_is_lost(0);
}
END_TEST

START_TEST(the_log_of_several_threads_balances)
{
    given_settings("VRAM_TRACE=2", "VRAM_TRACE_FILE=log");
    uint64_t failure_count = run(THREADS, 20);
    check_that_nothing_is_lost(0);
    const char *log = file_text("log");
    ck_assert_uint_eq(count_of(log, "\nAllocated "), count_of(log, "\nFreed "));
    ck_assert_uint_eq(count_of(log, "\nFailed "), failure_count);
}
END_TEST

START_TEST(guards_are_never_damaged_by_the_pool)
{
    given_settings("VRAM_DEBUG=guard");
    run(THREADS, 20);
    check_that_nothing_is_lost(4 * KIB);
}
END_TEST

int main(void)
{
    return RUN_TESTS("random", several_threads_never_reuse_unsafely, one_thread_never_reuses_unsafely,
                     the_short_calls_on_a_lone_gpu_never_reuse_unsafely, the_log_of_several_threads_balances,
                     guards_are_never_damaged_by_the_pool);
}
