/* With VRAM_FREE_SYNC=off, while the hooks have seen only the legacy stream of one context, cudaMalloc and cudaFree are
 * served in that stream's order, which needs no synchronization. Per-thread streams are ordered by its barrier. */
#pragma once

#include <stdbool.h>

/* True if the caller's synchronous call may be made an async call on the legacy stream. */
bool vram_begin_legacy_ordered_call(void);

/* Call it before anything else can reach a block: a new stream, context or process. If blocks were reused in legacy
 * order, their earlier work may be unfinished, so the first call synchronizes. */
void vram_end_legacy_order(void);
