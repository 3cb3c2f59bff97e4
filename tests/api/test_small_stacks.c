/* No call needs a large stack, on any path. */
#include "support/support.h"

#include <pthread.h>

enum { STACK_BYTES = 28 * KIB }; /* of which cudart's and our thread-local storage take up to 16 KiB */

static void *make_every_kind_of_call(void *unused)
{
    void *block, *other;
    vram_stats stats;
    assert_ok(vram_set_partitions(0, (size_t[]){GIB, GIB}, NULL, 2));
    assert_ok(vram_tag_push("tag"));
    assert_ok(vram_malloc(&block, MIB));
    ck_assert_int_eq(vram_malloc(&other, 1024 * GIB), VRAM_ERR_OUT_OF_MEMORY);
    ck_assert_int_eq(vram_free((char *)block + 8), VRAM_ERR_INVALID_POINTER);
    assert_ok(vram_malloc_pinned(&other, 4 * KIB));
    assert_ok(vram_malloc_managed(&other, 4 * KIB));
    assert_ok(vram_device_stats(NULL, &stats));
    assert_ok(vram_dump(NULL));
    assert_ok(vram_dump("dump.log"));
    for (int i = 0; i < 500; i++) {
        assert_ok(vram_malloc(&other, 100));
        assert_ok(vram_mark("step"));
        assert_ok(vram_free(other));
    }
    assert_ok(vram_trim(NULL));
    return unused;
}

static void run_on_small_stack(void)
{
    pthread_attr_t attributes;
    pthread_t thread;
    capture_stderr();
    ck_assert(pthread_attr_init(&attributes) == 0 && pthread_attr_setstacksize(&attributes, STACK_BYTES) == 0);
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    pthread_attr_setstacksize(&attributes, 8 * MIB); /* a sanitizer's frames are several times larger */
#endif
    ck_assert(pthread_create(&thread, &attributes, make_every_kind_of_call, NULL) == 0);
    ck_assert(pthread_join(thread, NULL) == 0);
}

START_TEST(untraced_calls_fit_in_small_stack)
{
    given_settings("VRAM_SIMULATE=16G", "VRAM_DEBUG=guard,nan");
    run_on_small_stack();
}
END_TEST

START_TEST(traced_calls_and_rotation_fit_in_small_stack)
{
    given_settings("VRAM_SIMULATE=16G", "VRAM_TRACE=3", "VRAM_TRACE_FILE=logs/run.%p.log", "VRAM_TRACE_MAX=128K",
                   "VRAM_LOG_PLACEMENT=on");
    run_on_small_stack();
}
END_TEST

int main(void)
{
    return RUN_TESTS("small stacks", untraced_calls_fit_in_small_stack, traced_calls_and_rotation_fit_in_small_stack);
}
