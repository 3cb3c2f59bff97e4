/* caller.h in a build without CUDA, where there is no real GPU and so nothing comes here. */
#include "cuda/caller.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

enum vram_call_validity vram_caller_enter(struct vram_caller *caller, bool async, vram_stream stream)
{
    return VRAM_CALL_CUDA_UNAVAILABLE;
}

void vram_caller_leave(struct vram_caller *caller)
{
}

void vram_caller_make_current(struct vram_caller *caller)
{
}

void vram_caller_switch_device(struct vram_caller *caller, int ordinal)
{
}

vram_stream vram_caller_create_dependent_stream(struct vram_caller *caller, int ordinal, vram_stream stream)
{
    return NULL;
}

void vram_caller_destroy_stream(vram_stream stream)
{
}

bool vram_has_custom_cuda_pool(int ordinal, int gpu_count)
{
    return false;
}

void vram_enable_pool_peer_access(int ordinal, int gpu_count)
{
}
/* NOLINTEND(misc-unused-parameters) */

int vram_get_tracked_ordinal(vram_stream stream)
{
    (void)stream;
    return -1;
}
