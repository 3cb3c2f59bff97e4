#include "cuda/events.h"

#include "base/error.h"
#include "cuda/cuda.h"
#include "cuda/cuda_call.h"
#include "cuda/recursion_guard.h"

#include <stdlib.h>

/* A reset destroys the CUDA event, and its handle must then not be used. */
struct vram_gpu_event {
    CUevent handle;
    CUcontext context;
    uint64_t context_id; /* 0 if there is no handle */
};

static bool is_alive(const struct vram_gpu_event *event)
{
    return event->context_id && !vram_cuda_was_reset(event->context, event->context_id);
}

static void destroy_handle(const struct vram_gpu_event *event)
{
    VRAM_RECURSION_GUARD;
    if (!is_alive(event) || vram_driver.cuCtxPushCurrent(event->context) != CUDA_SUCCESS)
        return;
    vram_driver.cuEventDestroy(event->handle);
    vram_driver.cuCtxPopCurrent(&(CUcontext){0});
}

static cudaError_t check_legacy_stream(void)
{
    return VRAM_DRIVER_CALL(cuStreamIsCapturing, CU_STREAM_LEGACY, &(CUstreamCaptureStatus){0});
}

bool vram_cuda_can_use_legacy_stream(struct vram_gpu *self)
{
    if (vram_cuda_enter(self) != VRAM_OK)
        return true;
    cudaError_t error = check_legacy_stream();
    vram_cuda_leave(self, "cuStreamIsCapturing", cudaSuccess);
    return error != vram_cuda_from_driver(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
}

VRAM_INLINE cudaError_t record_unless_capturing(vram_stream stream, const struct vram_gpu_event *event)
{
    cudaError_t error = stream == CU_STREAM_LEGACY ? check_legacy_stream() : cudaSuccess;
    return error ? error : VRAM_DRIVER_CALL(cuEventRecord, event->handle, stream);
}

/* In the GPU's context. An event of another context is one that a reset has destroyed, or another GPU's. */
static cudaError_t record_in_context(struct vram_gpu *self, vram_stream stream, struct vram_gpu_event *event)
{
    cudaError_t error = cudaSuccess;
    if (event->context_id != self->context_id) {
        destroy_handle(event);
        error = VRAM_DRIVER_CALL(cuEventCreate, &event->handle, CU_EVENT_DISABLE_TIMING);
        event->context = self->context;
        event->context_id = error ? 0 : self->context_id;
    }
    return error ? error : record_unless_capturing(stream, event);
}

static vram_status enter_and_record(struct vram_gpu *self, vram_stream stream, struct vram_gpu_event *event)
{
    RETURN_CALL(self, "cuEventRecord", record_in_context(self, stream, event));
}

static VRAM_COLD vram_status record_slow(struct vram_gpu *self, vram_stream stream, struct vram_gpu_event **event)
{
    if (!*event && !(*event = calloc(1, sizeof **event)))
        return VRAM_FAIL_NO_HOST_MEMORY();
    if (vram_is_default_stream(stream) && !vram_cuda_check_context(self))
        return VRAM_FAIL(VRAM_ERR_BUSY, "The default stream is not that of the GPU's primary context.");
    vram_status status = enter_and_record(self, stream, *event);
    int ordinal = 0;
    if (status == VRAM_ERR_INVALID_ARGUMENT && vram_cuda_get_stream_ordinal(stream, &ordinal) == VRAM_OK &&
        ordinal == self->info.cuda_ordinal)
        return VRAM_ERR_CUDA; /* a green context's stream, which a synchronization covers */
    return status;
}

/* For a created stream, get_stream_id has checked for a reset. */
vram_status vram_cuda_record_event(struct vram_gpu *self, vram_stream stream, struct vram_gpu_event **event)
{
    uint64_t context_id = self->context_id;
    if (VRAM_LIKELY(*event && context_id && (*event)->context_id == context_id &&
                    vram_cuda_can_call_directly(self, stream) &&
                    record_unless_capturing(stream, *event) == cudaSuccess))
        return VRAM_OK;
    return record_slow(self, stream, event);
}

vram_status vram_cuda_stream_wait_event(struct vram_gpu *self, vram_stream stream, struct vram_gpu_event *event)
{
    if (stream == CU_STREAM_LEGACY && !vram_cuda_can_use_legacy_stream(self))
        return VRAM_ERR_CAPTURING;
    RETURN_CALL(self, "cuStreamWaitEvent",
                is_alive(event) ? VRAM_DRIVER_CALL(cuStreamWaitEvent, stream, event->handle, 0) : cudaSuccess);
}

static vram_status query_in_context(struct vram_gpu *self, struct vram_gpu_event *event)
{
    RETURN_RELAXED_CALL(self, "cuEventQuery",
                        event->context_id == self->context_id || is_alive(event)
                            ? VRAM_DRIVER_CALL(cuEventQuery, event->handle)
                            : cudaSuccess);
}

bool vram_cuda_query_event(struct vram_gpu *self, struct vram_gpu_event *event)
{
    return query_in_context(self, event) == VRAM_OK;
}

void vram_cuda_destroy_event(struct vram_gpu *self, struct vram_gpu_event *event)
{
    (void)self;
    if (vram_cuda_is_running())
        destroy_handle(event);
    free(event);
}
