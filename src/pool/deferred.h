/* Deferred frees. A block that the program has freed stays live until each stream that used it has completed the work
 * that was queued at the free, so no stream waits for another. Call these with no pool lock held. */
#pragma once

#include "pool/pool.h"

struct vram_deferred_free;

/* Starts to defer the free of `pointer`, a block of `pool`, on `stream`. NULL if the host is out of memory. */
struct vram_deferred_free *vram_deferred_begin(struct vram_pool *pool, void *pointer, vram_stream stream);
/* Makes the free wait for the work now queued on `stream` of `gpu`. False if the host is out of memory. */
bool vram_deferred_add_stream(struct vram_deferred_free *deferred, struct vram_gpu *gpu, vram_stream stream);
/* Ends the caller's use of `deferred`. True if no stream is left to wait for: the caller then frees the block. */
bool vram_deferred_commit(struct vram_deferred_free *deferred);

/* Returns a block whose streams have all completed, for the caller to free on `*stream`; or NULL. */
void *vram_deferred_take_completed(vram_stream *stream);
/* A reclaim step: frees every deferred block as pending on every stream. False if there was none. */
bool vram_deferred_flush(void);
