/* No call walks the pool's blocks. A walk would touch their records, so the kernel's count of the pages that a call has
 * touched shows one without a clock. */
#include "support/pool.h"
#include "vram_adapters.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>

enum { BLOCKS = 100000, MAX_KIB = 4000 }; /* their records take five times that */

static char *blocks[BLOCKS];

static bool forget_touched_pages(void)
{
    FILE *file = fopen("/proc/self/clear_refs", "w");
    return file && (fputs("1", file) >= 0) + (fclose(file) == 0) == 2;
}

static long touched_kib(void)
{
    char text[4096] = "";
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    ck_assert(file && fread(text, 1, sizeof text - 1, file) > 0 && fclose(file) == 0);
    const char *field = strstr(text, "Referenced:");
    return field ? strtol(field + strlen("Referenced:"), NULL, 10) : LONG_MAX;
}

#define assert_touches_little(condition) \
    do { \
        ck_assert(forget_touched_pages()); \
        long before_ = touched_kib(); \
        ck_assert(before_ != LONG_MAX && (condition)); \
        ck_assert_int_lt(touched_kib() - before_, MAX_KIB); \
    } while (0)

static void assert_no_call_walks(void)
{
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    for (int i = 0; i < BLOCKS; i++)
        blocks[i] = block_of(4 * KIB);
    for (int i = 0; i < BLOCKS; i += 2)
        assert_ok(vram_free(blocks[i]));

    char *last = blocks[BLOCKS - 1], *block, host[8];
    vram_stats stats;
    assert_touches_little(vram_device_stats(NULL, &stats) == VRAM_OK);
    assert_touches_little(vram_copy(host, last + 8, sizeof host) == VRAM_OK);
    assert_touches_little(!vram_owns(last - 8) && vram_in_pool(last - 8));
    assert_touches_little(vram_allocate(&block, &(vram_request){.bytes = 100 * GIB, .flags = VRAM_QUIET}));
    assert_touches_little(vram_malloc_async(&block, 4 * KIB, (vram_stream)0x100) == VRAM_OK);

    /* The first of these waits, which makes every free range clean, once. */
    vram_request no_free_range = {.bytes = 200 * MIB, .flags = VRAM_QUIET};
    ck_assert_int_eq(vram_allocate(&block, &no_free_range), VRAM_ERR_OUT_OF_MEMORY);
    assert_touches_little(vram_allocate(&block, &no_free_range));
}

START_TEST(cost_is_independent_of_block_count_in_a_growing_pool)
{
    given_settings("VRAM_SIMULATE=16G", "VRAM_LIMIT=420M");
    assert_no_call_walks();
}
END_TEST

START_TEST(in_a_partition)
{
    given_settings("VRAM_SIMULATE=16G", "VRAM_PARTITIONS=420M");
    assert_no_call_walks();
}
END_TEST

int main(void)
{
    if (!forget_touched_pages()) {
        puts("Skipped: this kernel does not count touched pages.");
        return EXIT_SKIPPED;
    }
    return RUN_TESTS("scale", cost_is_independent_of_block_count_in_a_growing_pool, in_a_partition);
}
