/* From the driver's handles to CUDA ordinals. Each returns VRAM_NO_DEVICE if the driver gives no answer. */
#pragma once

#include <cuda.h>

int vram_get_device_ordinal(CUdevice device);
int vram_get_context_ordinal(void); /* of this thread's current context */
