#include "interpose/legacy_order.h"

#include "cuda/stream_tracker.h"
#include "runtime/runtime.h"

static atomic_bool has_ended;
static atomic_bool needs_synchronization;

/* Each side writes its flag before it reads the other's, so a call that goes ahead is seen by the end. */
bool vram_begin_legacy_ordered_call(void)
{
    if (vram_runtime.settings.free_sync || !vram_stream_tracker.is_active || has_ended)
        return false;
    if (!needs_synchronization)
        needs_synchronization = true;
    return !has_ended;
}

void vram_end_legacy_order(void)
{
    has_ended = true;
    if (!needs_synchronization || !vram_runtime_try_retain_layout())
        return;
    for (int i = 0; i < vram_runtime.layout.pool_count; i++) {
        struct vram_pool *pool = vram_runtime.layout.pools[i];
        if (vram_pool_get_provider(pool)->reserved_bytes)
            vram_pool_synchronize(pool);
    }
    needs_synchronization = false;
    vram_runtime_release_layout();
}
