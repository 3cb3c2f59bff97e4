#include "frameworks/torch/graph_pools.h"

#include "config/settings.h"
#include "vram_adapters.h"

#include <stdatomic.h>

static struct {
    atomic_int capture_count;
    _Atomic uint64_t group;
} gpus[VRAM_MAX_GPUS];

/* One half of a pool's id is 0, and the other comes from a counter. */
void vram_torch_begin_capture(int cuda_ordinal, uint64_t pool_id_first, uint64_t pool_id_second)
{
    if ((unsigned)cuda_ordinal < VRAM_MAX_GPUS)
        gpus[cuda_ordinal].group = gpus[cuda_ordinal].capture_count++ ? 0 : pool_id_first << 32 | pool_id_second;
}

void vram_torch_end_capture(int cuda_ordinal)
{
    if ((unsigned)cuda_ordinal < VRAM_MAX_GPUS) {
        gpus[cuda_ordinal].group = 0;
        gpus[cuda_ordinal].capture_count--;
    }
}

uint64_t vram_torch_get_capture_group(int cuda_ordinal)
{
    return (unsigned)cuda_ordinal < VRAM_MAX_GPUS && gpus[cuda_ordinal].capture_count == 1 ? gpus[cuda_ordinal].group
                                                                                           : 0;
}
