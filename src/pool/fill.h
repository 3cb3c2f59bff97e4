/* Writing into blocks: the zero fill, and VRAM_DEBUG's NaNs and guard bytes. No lock may be held. */
#pragma once

#include "pool/pool.h"

/* Finished on return for a synchronous request, and queued on the stream for an async one. */
vram_status vram_fill_new_block(struct vram_pool *pool, const struct vram_pool_request *request, bool zero,
                                uint32_t debug);

/* Before a free. VRAM_ERR_OVERRUN, also reported on stderr, if a guard byte was written to; no other failure matters.
 */
vram_status vram_check_old_block(struct vram_pool *pool, const struct vram_allocation *block,
                                 struct vram_stream_ref stream, uint32_t debug);
