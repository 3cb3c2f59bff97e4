/* A plug-in with a static libvram of its own. */
#include "vram.h"

int run_plugin(void);
int run_plugin(void)
{
    void *block;
    return (int)vram_malloc(&block, 900 << 20);
}
