/* IPC handles of pooled blocks, as vram_cuda.h makes and opens them. */
#include "vram_adapters.h"

#include "interpose/hooks/handlers.h"
#include "interpose/legacy_order.h"

CUresult vram_on_export_memory(const struct vram_hooked_call *call, CUipcMemHandle *out, CUdeviceptr address)
{
    CUipcMemHandle handle = {0};
    vram_end_legacy_order();
    if (!out || vram_port_export((void *)address) == VRAM_PORT_PASS_ON)
        return FORWARD(cuIpcGetMemHandle)(out, address);
    CUresult result = FORWARD(cuIpcGetMemHandle)(&handle, (CUdeviceptr)vram_port_get_region_base((void *)address));
    if (result == CUDA_SUCCESS && vram_port_encode_handle(&handle, (void *)address) != VRAM_PORT_DONE)
        return CUDA_ERROR_INVALID_VALUE;
    if (result == CUDA_SUCCESS)
        *out = handle;
    return result;
}

CUresult vram_on_open_memory(const struct vram_hooked_call *call, CUdeviceptr *out, CUipcMemHandle handle,
                             unsigned flags)
{
    size_t offset = vram_port_decode_handle(&handle);
    CUresult result = FORWARD(cuIpcOpenMemHandle)(out, handle, flags);
    if (result == CUDA_SUCCESS)
        *out = (CUdeviceptr)vram_port_add_import((void *)*out, offset);
    return result;
}

CUresult vram_on_close_memory(const struct vram_hooked_call *call, CUdeviceptr address)
{
    return FORWARD(cuIpcCloseMemHandle)((CUdeviceptr)vram_port_remove_import((void *)address));
}
