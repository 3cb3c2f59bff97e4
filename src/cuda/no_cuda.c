#include "cuda/cuda.h"

#include "base/error.h"

static vram_status built_without_cuda(void)
{
    return VRAM_FAIL(VRAM_ERR_NO_DEVICE, "There is no GPU: libvram was built without CUDA.");
}

vram_status vram_cuda_list_gpus(vram_gpu_info gpus[VRAM_MAX_GPUS], int *count)
{
    (void)gpus;
    *count = 0;
    return built_without_cuda();
}

void vram_cuda_open(struct vram_gpu *gpu, const vram_gpu_info *info)
{
    (void)gpu, (void)info;
}

vram_status vram_cuda_open_all_gpus(struct vram_gpu *gpu, const vram_gpu_info *home)
{
    (void)gpu, (void)home;
    return built_without_cuda();
}

vram_status vram_cuda_get_current_ordinal(int *ordinal)
{
    *ordinal = -1;
    return built_without_cuda();
}

vram_status vram_cuda_set_device_if_unset(int ordinal)
{
    (void)ordinal;
    return built_without_cuda();
}

bool vram_cuda_get_bus_id(int ordinal, char bus_id[VRAM_BUS_ID_BYTES])
{
    (void)ordinal;
    *bus_id = '\0';
    return false;
}

vram_status vram_cuda_get_stream_ordinal(vram_stream stream, int *ordinal)
{
    (void)stream;
    return vram_cuda_get_current_ordinal(ordinal);
}

const char *vram_cuda_get_error_string(int code)
{
    (void)code;
    return "built without CUDA";
}

void vram_cuda_after_fork_in_child(void)
{
}
