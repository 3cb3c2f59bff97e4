/* The CUDA stream backend's operations on graph captures. gpu.h has their contracts. */
#pragma once

#include "cuda/gpu.h"

vram_status vram_cuda_get_capture_info(struct vram_gpu *self, vram_stream stream, struct vram_capture *capture);
vram_status vram_cuda_add_graph_destructor(struct vram_gpu *self, void *graph, void (*destructor)(void *),
                                           void *argument);
struct vram_capture_dependencies vram_cuda_get_capture_dependencies(struct vram_gpu *self, vram_stream stream);
bool vram_cuda_stream_depends_on(struct vram_gpu *self, vram_stream stream,
                                 struct vram_capture_dependencies dependencies);
