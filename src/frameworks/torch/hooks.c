/* The hooks of PyTorch's pluggable allocator. Those that free are in record_stream.c. */
#include "vram_adapters.h"

#include "frameworks/adapters.h"
#include "frameworks/torch/autograd.h"
#include "frameworks/torch/exceptions.h"
#include "frameworks/torch/graph_pools.h"
#include "frameworks/torch/record_stream.h"
#include "pool/deferred.h"
#include "runtime/runtime.h"

#include <stdlib.h>

void *vram_torch_alloc_or_throw(size_t bytes, int cuda_ordinal, vram_stream stream)
{
    void *block = NULL;
    vram_torch_complete_deferred_frees();
    char *tag = vram_autograd_copy_tag();
    vram_request request = {.bytes = bytes, .tag = tag, .stream = stream, .flags = VRAM_FRAMEWORK_FLAGS};
    struct vram_site *site = vram_runtime.trace_level || !vram_has_started() ? vram_autograd_find_python_site() : NULL;
    struct vram_adapter_options options = {vram_adapter_choose_site(site, "PyTorch"),
                                           vram_torch_get_capture_group(cuda_ordinal)};
    vram_status status = vram_adapter_allocate(&block, request, cuda_ordinal, options);
    free(tag);
    if (status != VRAM_OK)
        vram_torch_throw(status);
    return block;
}

void vram_torch_empty_cache(void)
{
    int count = 0;
    if (!vram_has_started() || vram_device_count(&count) != VRAM_OK) /* asking sooner would fix the settings */
        return;
    vram_torch_complete_deferred_frees();
    vram_deferred_flush();
    for (int i = 0; i < count - 1; i++) { /* the last is cpu:0 */
        vram_device *device = NULL;
        if (vram_device_get(i, &device) == VRAM_OK)
            vram_trim(device);
    }
}

void vram_torch_set_fraction(double fraction, int cuda_ordinal)
{
    vram_gpu_info gpu;
    vram_status status = vram_gpu_describe(cuda_ordinal, &gpu);
    if (status == VRAM_OK && gpu.id >= 0) /* a hidden GPU serves no allocation */
        status = vram_set_fraction(gpu.id, fraction);
    if (status != VRAM_OK)
        vram_torch_throw(status);
}
