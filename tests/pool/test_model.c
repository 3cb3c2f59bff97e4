/* Random calls, up to and past the limit, against a plain list of live ranges. VRAM_TEST_SEED=N repeats one run.
 */
#include "pool/inspect.h"
#include "runtime/runtime.h"
#include "support/pool.h"

#include <stdlib.h>

enum { SLOTS = 96, THREADS = 4 };
#define CAP (48 * MIB)

struct range {
    char *start;
    size_t bytes;
};

/* Shared, so that threads free each other's blocks. A range is listed after it is allocated and until it is freed. */
static struct range model[SLOTS];
static pthread_mutex_t model_mutex = PTHREAD_MUTEX_INITIALIZER;

struct run {
    uint64_t seed;
    int steps;
    bool alone;
    uint64_t random;
    int step;
};

#define expect(run, condition) \
    do { \
        if (!(condition)) \
            ck_abort_msg("VRAM_TEST_SEED=%lu, step %d: %s. %s", (run)->seed, (run)->step, #condition, \
                         vram_last_error()); \
    } while (0)

static uint64_t below(struct run *run, uint64_t bound)
{
    return next_random(&run->random) % bound;
}

static vram_stream any_stream(struct run *run)
{
    return (vram_stream)(uintptr_t)(0x100 * below(run, 4));
}

static struct range allocate_any(struct run *run)
{
    vram_request request = {.bytes = 1 + below(run, (size_t)1 << (4 + below(run, 21))), .flags = VRAM_QUIET};
    if (below(run, 2)) {
        request.flags |= VRAM_ASYNC;
        request.stream = any_stream(run);
    }
    if (below(run, 16) == 0)
        request.alignment = (size_t)1 << below(run, 18);

    struct range range = {.bytes = request.bytes};
    vram_status status = vram_allocate(&range.start, &request);
    expect(run, status == VRAM_OK || (status == VRAM_ERR_OUT_OF_MEMORY && !range.start));
    expect(run, (uintptr_t)range.start % vram_max(request.alignment, 512) == 0);
    if (status != VRAM_OK && run->alone && !request.alignment) {
        vram_stats stats = stats_of(NULL);
        expect(run, stats.largest_free_bytes < request.bytes && CAP - stats.reserved_bytes < request.bytes);
    }
    return range.start ? range : (struct range){0};
}

static struct range exchange(struct run *run, struct range fresh)
{
    pthread_mutex_lock(&model_mutex);
    for (const struct range *live = model; live < model + SLOTS && fresh.start; live++)
        expect(run,
               !live->start || fresh.start + fresh.bytes <= live->start || live->start + live->bytes <= fresh.start);
    struct range *slot = &model[below(run, SLOTS)];
    struct range old = *slot;
    *slot = fresh;
    pthread_mutex_unlock(&model_mutex);
    return old;
}

static void compare_with_model(const struct run *run)
{
    size_t bytes = 0;
    size_t blocks = 0;
    for (const struct range *live = model; live < model + SLOTS; live++) {
        bytes += live->bytes;
        blocks += live->start != NULL;
    }
    vram_stats stats;
    expect(run, vram_device_stats(NULL, &stats) == VRAM_OK);
    expect(run, stats.live_bytes == bytes && stats.live_blocks == blocks && stats.peak_reserved_bytes <= CAP);
    const char *fault = vram_pool_check_invariants(vram_runtime.layout.pools[0]);
    if (fault)
        ck_abort_msg("VRAM_TEST_SEED=%lu, step %d: %s", run->seed, run->step, fault);
}

static void *make_calls(void *argument)
{
    struct run *run = argument;
    for (run->step = 0; run->step < run->steps; run->step++) {
        char *old = exchange(run, below(run, 5) ? allocate_any(run) : (struct range){0}).start;
        expect(run, (below(run, 2) ? vram_free(old) : vram_free_async(old, any_stream(run))) == VRAM_OK);
        if (below(run, 200) == 0)
            expect(run, vram_trim(NULL) == VRAM_OK);
        if (run->alone)
            compare_with_model(run);
    }
    return NULL;
}

static void run_with(uint64_t seed, int thread_count, int steps)
{
    static const char *const modes[] = {"VRAM_GROWTH=on", "VRAM_GROWTH=off"};
    given_settings("VRAM_SIMULATE=1G", "VRAM_LIMIT=48M", modes[seed % 2], seed % 5 ? "VRAM_POOL=on" : "VRAM_POOL=off");
    struct run runs[THREADS];
    pthread_t threads[THREADS];
    for (int i = 0; i < thread_count; i++) {
        runs[i] = (struct run){.seed = seed, .steps = steps, .alone = thread_count == 1, .random = seed * THREADS + i};
        ck_assert_int_eq(pthread_create(&threads[i], NULL, make_calls, &runs[i]), 0);
    }
    for (int i = 0; i < thread_count; i++)
        pthread_join(threads[i], NULL);

    compare_with_model(runs);
    ck_assert_uint_gt(stats_of(NULL).failures, 0);
    for (struct range *live = model; live < model + SLOTS; live++) {
        assert_ok(vram_free(live->start));
        *live = (struct range){0};
    }
    assert_ok(vram_free(block_of(CAP)));
    assert_ok(vram_shutdown());
}

static void run_each_seed(int thread_count, int steps)
{
    const char *chosen = getenv("VRAM_TEST_SEED");
    uint64_t first = chosen ? strtoull(chosen, NULL, 10) : 1;
    for (uint64_t seed = first; seed <= (chosen ? first : 5); seed++)
        run_with(seed, thread_count, steps);
}

START_TEST(one_thread_matches_the_model_after_every_call)
{
    run_each_seed(1, 5000);
}
END_TEST

START_TEST(several_threads_match_the_model)
{
    run_each_seed(THREADS, 5000);
}
END_TEST

int main(void)
{
    return RUN_TESTS("model", one_thread_matches_the_model_after_every_call, several_threads_match_the_model);
}
