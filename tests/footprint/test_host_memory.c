/* The pool's own records take at most 256 bytes of host memory for each block, live or free. */
#include "support/support.h"

#include <malloc.h>
#include <stdio.h>

enum { MAX_BYTES_PER_BLOCK = 256, MIN_BLOCKS = 2000, BLOCKS = 300000 };

static void *blocks[BLOCKS];

static size_t host_bytes(void)
{
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

/* Sets up the device, whose fixed cost is no block's. */
static size_t host_bytes_when_idle(void)
{
    given_settings("VRAM_SIMULATE=4G");
    assert_ok(vram_malloc(&blocks[0], 1));
    assert_ok(vram_free(blocks[0]));
    return host_bytes();
}

START_TEST(live_blocks_are_cheap_at_every_count)
{
    size_t idle_bytes = host_bytes_when_idle();
    for (size_t count = 1; count <= BLOCKS; count++) {
        assert_ok(vram_malloc(&blocks[count - 1], 1000));
        if (count >= MIN_BLOCKS && count % 100 == 0)
            ck_assert_uint_le(host_bytes() - idle_bytes, count * MAX_BYTES_PER_BLOCK);
    }
    ck_assert_uint_gt(host_bytes() - idle_bytes, BLOCKS * sizeof(void *));
}
END_TEST

START_TEST(free_blocks_are_cheap_and_their_records_are_reused)
{
    size_t idle_bytes = host_bytes_when_idle();
    for (size_t round = 0; round < 4; round++) {
        for (size_t i = 0; i < BLOCKS; i++)
            assert_ok(vram_malloc_matrix(&blocks[i], 100 + 50 * round, 3, VRAM_FLOAT));
        for (size_t first = 0; first < 2; first++) {
            for (size_t i = first; i < BLOCKS; i += 2)
                assert_ok(round % 2 ? vram_free(blocks[i]) : vram_free_async(blocks[i], NULL));
            ck_assert_uint_le(host_bytes() - idle_bytes, (size_t)BLOCKS * MAX_BYTES_PER_BLOCK);
        }
    }
}
END_TEST

int main(void)
{
    puts("Counting host memory with mallinfo2");
    if (host_bytes() == 0) {
        puts("Skipped: malloc is not glibc's, as under a sanitizer");
        return EXIT_SKIPPED;
    }
    return RUN_TESTS("host memory", live_blocks_are_cheap_at_every_count,
                     free_blocks_are_cheap_and_their_records_are_reused);
}
