/* A caller compiled for per-thread default streams, to whom stream 0 is not the legacy stream. */
#define CUDA_API_PER_THREAD_DEFAULT_STREAM
#include "fixture.h"

static void use_async_pair(void *unused)
{
    (void)unused;
    char *block;
    assert_ok(vram_malloc_async(&block, 64 * MIB, 0));
    assert_cuda(cudaMemsetAsync(block, 1, KIB, 0));
    assert_ok(vram_free_async(block, 0));
}

static void use_a_request(void *unused)
{
    (void)unused;
    char *block;
    assert_ok(vram_allocate(&block, &(vram_request){.bytes = 64 * MIB, .flags = VRAM_ASYNC}));
    assert_cuda(cudaMemsetAsync(block, 1, KIB, 0));
    assert_ok(vram_free_async(block, 0));
}

START_TEST(stream_0_is_each_threads_own)
{
    given_settings("VRAM_LIMIT=64M", "VRAM_GROWTH=off");
    use_async_pair(NULL);
    run_in_thread(use_async_pair, NULL);
    run_in_thread(use_a_request, NULL);
    use_async_pair(NULL);
    ck_assert_uint_eq(get_current_stats().stream_waits, 3);
    ck_assert_uint_eq(count_host_waits(), 0);
}
END_TEST

int main(void)
{
    return RUN_TESTS("per-thread", stream_0_is_each_threads_own);
}
