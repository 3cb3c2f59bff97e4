/* Seeded random calls on virtual, pinned and managed memory, with graphs captured, replayed and destroyed between them.
 * Every block is written when it is allocated and before it is freed, and the test orders only what a correct program
 * must, so the mock sees any unsafe reuse or unmap. VRAM_TEST_SEED changes the run. */
#include "kinds.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { SLOTS = 24, STREAMS = 3, GRAPHS = 3, THREADS = 3, STEPS = 2000, CAPTURED_STEPS = 24 };

static const char *const device_names[] = {"gpu:0", "gpu:0", "gpu:0", "pinned:0", "managed:0"};

struct block {
    char *start;
    size_t bytes;
    cudaStream_t stream;
};

struct worker {
    pthread_t thread;
    uint64_t random, failures;
    bool alone;
    cudaStream_t streams[STREAMS];
    struct block slots[SLOTS];
    struct graph {
        cudaGraphExec_t executable;
        cudaStream_t stream;
    } graphs[GRAPHS];
};

/* Nobody may wait for the device during a capture, whoever the allocator is. */
static pthread_rwlock_t capture_lock = PTHREAD_RWLOCK_INITIALIZER;

static unsigned below(struct worker *self, unsigned bound)
{
    return (unsigned)(next_random(&self->random) % bound);
}

static void allocate(struct worker *self, struct block *block, cudaStream_t stream, bool in_capture)
{
    const char *device = device_names[below(self, 5)];
    *block = (struct block){.bytes = 1 + below(self, 4096U << below(self, 12)), .stream = stream};
    vram_request request = {.bytes = block->bytes, .device = device_named(device), .flags = VRAM_QUIET | VRAM_GRAPH};
    if (in_capture || below(self, 20)) {
        request.flags |= VRAM_ASYNC;
        request.stream = stream;
    }
    vram_status status = vram_allocate(&block->start, &request);
    require(status == VRAM_OK || status == VRAM_ERR_OUT_OF_MEMORY);
    self->failures += status != VRAM_OK;
    if (!block->start)
        return;
    for (const struct block *other = self->slots; other < self->slots + SLOTS; other++)
        require(other == block || !other->start || !overlap(other->start, other->bytes, block->start, block->bytes));
    require(*device == 'g' || !mock_is_pending(block->start, block->bytes));
    require(*device != 'm' || !mock_has_advice(block->start, block->bytes));
    mock_launch_write(stream, block->start, block->bytes);
}

static void release(struct worker *self, struct block *block, bool in_capture)
{
    if (block->start)
        mock_launch_write(block->stream, block->start, block->bytes);
    assert_ok(in_capture || below(self, 20) ? vram_free_async(block->start, block->stream) : vram_free(block->start));
    block->start = NULL;
}

static void destroy(struct graph *graph)
{
    if (graph->executable)
        assert_cuda(cudaGraphExecDestroy(graph->executable));
    graph->executable = NULL;
}

/* It replays on the stream that captured it, which is also that of the blocks that it leaves live or frees. */
static void capture(struct worker *self, struct graph *graph)
{
    destroy(graph);
    graph->stream = capturing(self->streams[below(self, STREAMS)]);
    for (int i = 0; i < CAPTURED_STEPS; i++) {
        struct block *block = &self->slots[below(self, SLOTS / 3)];
        if (!block->start)
            allocate(self, block, graph->stream, true);
        else if (block->stream == graph->stream)
            release(self, block, true);
    }
    if (below(self, 5)) {
        graph->executable = end_capture(graph->stream);
    } else {
        mock_invalidate_capture(graph->stream);
        mock_end_capture(graph->stream);
    }
}

static void step(struct worker *self, unsigned dice)
{
    struct block *block = &self->slots[below(self, SLOTS)];
    struct graph *graph = &self->graphs[below(self, GRAPHS)];
    if (dice < 10)
        capture(self, graph);
    else if (dice < 25)
        destroy(graph);
    else if (dice < 100 && graph->executable)
        assert_cuda(cudaGraphLaunch(graph->executable, graph->stream));
    else if (dice >= 100 && dice < 105)
        assert_ok(vram_trim(device_named(device_names[below(self, 5)])));
    else if (dice >= 105 && dice < 115)
        mock_finish_work();
    else if (dice >= 115 && dice < 135)
        mock_run_destructors();
    else if (block->start)
        release(self, block, false);
    else
        allocate(self, block, self->streams[below(self, STREAMS)], false);
    if (self->alone && dice % 16 == 0)
        check_pools();
}

static void *work(void *argument)
{
    struct worker *self = argument;
    for (int i = 0; i < STREAMS; i++)
        self->streams[i] = new_stream();
    for (int i = 0; i < STEPS; i++) {
        unsigned dice = below(self, 1000);
        (dice < 10 ? pthread_rwlock_wrlock : pthread_rwlock_rdlock)(&capture_lock);
        step(self, dice);
        pthread_rwlock_unlock(&capture_lock);
    }
    pthread_rwlock_rdlock(&capture_lock);
    for (int i = 0; i < GRAPHS; i++)
        destroy(&self->graphs[i]);
    for (int i = 0; i < SLOTS; i++)
        release(self, &self->slots[i], false);
    pthread_rwlock_unlock(&capture_lock);
    return NULL;
}

static void run(int thread_count)
{
    const char *given = getenv("VRAM_TEST_SEED");
    uint64_t seed = given ? strtoull(given, NULL, 10) : 1, failures = 0;
    struct worker workers[THREADS];
    given_settings("MOCK_GPUS=2x1G", "VRAM_LIMIT=32M", "VRAM_PINNED_LIMIT=12M", "VRAM_MANAGED_LIMIT=12M");
    mock_defer_destructors();
    for (int i = 0; i < thread_count; i++) {
        workers[i] = (struct worker){.random = next_random(&seed), .alone = thread_count == 1};
        ck_assert_int_eq(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
    }
    for (int i = 0; i < thread_count; i++) {
        ck_assert_int_eq(pthread_join(workers[i].thread, NULL), 0);
        failures += workers[i].failures;
    }
    mock_finish_work();
    mock_run_destructors();
    check_pools();
    ck_assert(failures > 0 && mock_get_peak_bytes(0) < 32 * MIB + KIB); /* a wait in a capture takes a few bytes */
    assert_ok(vram_free(malloc_and_write(32 * MIB, NULL)));
    assert_ok(vram_shutdown());
    ck_assert_uint_eq(mock_get_allocated_bytes(0) + mock_get_reserved_address_bytes() + mock_count_events(), 0);
}

START_TEST(in_regions)
{
    run(1);
}
END_TEST

START_TEST(in_virtual_memory)
{
    given_settings("VRAM_VIRTUAL=on");
    run(1);
}
END_TEST

START_TEST(in_a_fixed_virtual_pool_with_a_log_that_balances)
{
    given_settings("VRAM_VIRTUAL=on", "VRAM_GROWTH=off", "VRAM_TRACE=2", "VRAM_TRACE_FILE=log");
    run(1);
    const char *log = file_text("log");
    ck_assert_uint_eq(count_of(log, "\nAllocated "), count_of(log, "\nFreed "));
    ck_assert_uint_eq(count_of(log, "\nlibvram reserve"), count_of(log, "\nlibvram release"));
}
END_TEST

START_TEST(from_several_threads)
{
    given_settings("VRAM_VIRTUAL=on");
    run(THREADS);
}
END_TEST

int main(void)
{
    return RUN_TESTS("random kinds", in_regions, in_virtual_memory, in_a_fixed_virtual_pool_with_a_log_that_balances,
                     from_several_threads);
}
