/* Replays allocations that bypass the pool, through the library's own table of them and its limit counter. */
#pragma once

#include "diagnosis/diagnosis.h"
#include "pool/pool.h"
#include "replay/trace.h"

/* Returns the block's id, or 0 with `oom_info` filled in. `number` differs between blocks that are live together. */
uint64_t allocate_external(struct vram_pool *pool, struct call call, uint32_t number, struct vram_oom_info *oom_info);
void free_external(uint64_t id);
