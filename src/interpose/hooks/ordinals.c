#include "interpose/hooks/ordinals.h"

#include "cuda/driver.h"
#include "runtime/external_table.h"

/* A CUdevice has been its own ordinal in every driver so far, but none promises it. */
int vram_get_device_ordinal(CUdevice device)
{
    static _Atomic uint64_t verified_mask;
    if ((unsigned)device < VRAM_MAX_GPUS && verified_mask >> device & 1)
        return device;
    CUdevice candidate;
    for (int ordinal = 0; ordinal < VRAM_MAX_GPUS && vram_driver.cuDeviceGet(&candidate, ordinal) == CUDA_SUCCESS;
         ordinal++) {
        if (candidate != device)
            continue;
        verified_mask |= (uint64_t)(ordinal == device) << ordinal;
        return ordinal;
    }
    return VRAM_NO_DEVICE;
}

int vram_get_context_ordinal(void)
{
    CUdevice device;
    return vram_driver.cuCtxGetDevice(&device) == CUDA_SUCCESS ? vram_get_device_ordinal(device) : VRAM_NO_DEVICE;
}
