#include "runtime/cached_blocks.h"

#include "runtime/thread.h"

#include <stdlib.h>

void vram_cached_block_add(struct vram_external_request *request)
{
    struct vram_external *block = malloc(sizeof *block);
    if (!block)
        return;
    *block = (struct vram_external){.key = {VRAM_KEY_CACHED_BLOCK, (uintptr_t)request->allocation.pointer},
                                    .entry.allocation = request->allocation,
                                    .device = request->device};
    const struct vram_tag *tag = block->entry.allocation.tag = vram_acquire_thread_tag();
    vram_external_lock();
    bool is_added = vram_external_table_assign_segment(block) && vram_external_table_add(block, request->stream);
    vram_runtime_unlock();
    if (is_added)
        return;
    vram_tag_release(tag);
    free(block);
}

void vram_cached_block_remove(const void *pointer)
{
    struct vram_external_free call = {.sequence = vram_external_sequence};
    vram_external_end_free(&call, (struct vram_external_key){VRAM_KEY_CACHED_BLOCK, (uintptr_t)pointer});
}
