/* Half of a 256 MiB limit is free, in blocks of 16 MiB. Only with virtual memory can one request have all of it. */
#include "helper.h"

#include <stdio.h>

enum { BLOCKS = 16 };

static void allocate_all_free_memory(const char *virtual_memory)
{
    void *blocks[BLOCKS], *large;
    check(vram_set_option("VRAM_VIRTUAL", virtual_memory));
    check(vram_set_limit(VRAM_ALL_GPUS, 256 * MIB));
    check(vram_set_growth(VRAM_ALL_GPUS, false));
    for (int i = 0; i < BLOCKS; i++)
        check(vram_malloc(&blocks[i], 16 * MIB));
    for (int i = 0; i < BLOCKS; i += 2)
        check(vram_free(blocks[i]));

    vram_status status = vram_allocate(&large, &(vram_request){.bytes = 128 * MIB, .flags = VRAM_QUIET});
    printf("VRAM_VIRTUAL=%s: %s\n", virtual_memory, status == VRAM_OK ? "allocated" : vram_last_error());

    check(vram_free(large));
    for (int i = 1; i < BLOCKS; i += 2)
        check(vram_free(blocks[i]));
    check(vram_shutdown()); /* lets the settings change */
}

int main(void)
{
    allocate_all_free_memory("off");
    allocate_all_free_memory("on");
    return 0;
}
