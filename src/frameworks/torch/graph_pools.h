/* The `pool` argument of torch.cuda.graph: graphs that name the same one share their temporaries. */
#pragma once

#include <stdint.h>

/* The vram_capture.group of PyTorch's capture on that GPU. 0 unless exactly one is under way. */
uint64_t vram_torch_get_capture_group(int cuda_ordinal);
