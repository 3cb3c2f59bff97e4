/* The CUDA stream backend's operations on events. gpu.h has their contracts. */
#pragma once

#include "cuda/context.h"

vram_status vram_cuda_record_event(struct vram_gpu *self, vram_stream stream, struct vram_gpu_event **event);
vram_status vram_cuda_stream_wait_event(struct vram_gpu *self, vram_stream stream, struct vram_gpu_event *event);
bool vram_cuda_query_event(struct vram_gpu *self, struct vram_gpu_event *event);
void vram_cuda_destroy_event(struct vram_gpu *self, struct vram_gpu_event *event);

/* Whether a driver call on the stream can do without vram_cuda_enter: on a created stream it runs in that stream's own
 * context. After a failure it is repeated in the GPU's context, which reports the error. */
static inline bool vram_cuda_can_call_directly(const struct vram_gpu *gpu, vram_stream stream)
{
    return vram_is_default_stream(stream) ? vram_cuda_is_context_current(gpu) : vram_cuda_is_running();
}

/* False while a blocking stream captures: any use of the legacy stream then invalidates the capture. Other errors are
 * left for the next call to report. */
bool vram_cuda_can_use_legacy_stream(struct vram_gpu *self);
