#include "cuda/gpu.h"

#include "base/error.h"
#include "cuda/cuda.h"

_Atomic enum vram_cuda_phase vram_cuda_phase;

vram_status vram_gpu_report_sticky_error(const struct vram_gpu *self)
{
    int error = atomic_load(&self->sticky_error);
    if (error == VRAM_STICKY_ERROR_FORKED)
        return vram_report_forked();
    if (error == VRAM_STICKY_ERROR_RESET)
        return VRAM_FAIL(VRAM_ERR_CUDA, "CUDA device %d has been reset, which destroyed its blocks.",
                         self->info.cuda_ordinal);
    return VRAM_FAIL(
        VRAM_ERR_CUDA,
        "Sticky CUDA error %d (%s) on CUDA device %d: the context is unusable. It usually comes from an earlier "
        "kernel: run under compute-sanitizer with VRAM_POOL=off to find which.",
        error, vram_cuda_get_error_string(error), self->info.cuda_ordinal);
}

vram_status vram_report_forked(void)
{
    return VRAM_FAIL(VRAM_ERR_FORKED, "This process was forked after CUDA had started, so it cannot use a GPU. Fork "
                                      "before the first CUDA call, or start the child with exec.");
}

vram_status vram_gpu_synchronize(struct vram_gpu *self)
{
    uint64_t epoch = atomic_fetch_add(&self->epoch, 1);
    vram_status status = self->ops->synchronize_device(self);
    uint64_t completed = self->completed_epoch;
    while (status == VRAM_OK && completed < epoch &&
           !atomic_compare_exchange_weak(&self->completed_epoch, &completed, epoch))
        continue;
    return status;
}
