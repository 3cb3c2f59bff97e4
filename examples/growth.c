/* The same three allocations twice: in a pool that grows on demand, and in one that reserves half the GPU at once. */
#include "helper.h"

#include <stdio.h>

enum { BLOCKS = 3 };

static void print_use(const char *when)
{
    vram_stats stats;
    check(vram_device_stats(NULL, &stats));
    printf("  %-18s %4zu MiB live, %5zu MiB reserved\n", when, stats.live_bytes / MIB, stats.reserved_bytes / MIB);
}

static void allocate_and_free(void)
{
    void *blocks[BLOCKS];
    print_use("at the start");
    for (int i = 0; i < BLOCKS; i++) {
        check(vram_malloc(&blocks[i], 64 * MIB << i));
        print_use("after a request");
    }
    for (int i = 0; i < BLOCKS; i++)
        check(vram_free(blocks[i]));
    print_use("after the frees");
    check(vram_trim(NULL));
    print_use("after a trim");
}

int main(void)
{
    puts("Growth:");
    check(vram_set_growth(VRAM_ALL_GPUS, true));
    allocate_and_free();

    check(vram_shutdown()); /* lets the settings change */

    puts("A fraction of 0.5, reserved at first use:");
    check(vram_set_fraction(VRAM_ALL_GPUS, 0.5));
    check(vram_set_growth(VRAM_ALL_GPUS, false));
    allocate_and_free();
    return 0;
}
