/* The stream backend of a real GPU. Stream and event calls go to the driver, which leaves cudaGetLastError alone. */
#include "base/error.h"
#include "cuda/captures.h"
#include "cuda/cuda.h"
#include "cuda/cuda_call.h"
#include "cuda/events.h"
#include "cuda/stream_tracker.h"
#include "cuda/synchronize.h"

static void close_gpu(struct vram_gpu *self)
{
    vram_cuda_detect_reset(self);
    if (self->spare_token && !self->sticky_error)
        vram_cuda_free_spare_token(self);
    vram_cuda_release_context(self);
}

/* ---- Fills and copies */

struct transfer {
    void *to;
    const void *from; /* NULL for a fill with `byte` */
    int byte;
    size_t bytes;
    int to_ordinal, from_ordinal; /* they differ only in a copy between GPUs */
};

static cudaError_t queue_transfer(const struct transfer *transfer, cudaStream_t stream)
{
    if (!transfer->from)
        return cudaMemsetAsync(transfer->to, transfer->byte, transfer->bytes, stream);
    if (transfer->to_ordinal == transfer->from_ordinal)
        return cudaMemcpyAsync(transfer->to, transfer->from, transfer->bytes, cudaMemcpyDefault, stream);
    return cudaMemcpyPeerAsync(transfer->to, transfer->to_ordinal, transfer->from, transfer->from_ordinal,
                               transfer->bytes, stream);
}

/* A temporary non-blocking stream invalidates no capture. It waits for `event`, which may be NULL, and no other work.
 */
static cudaError_t run_on_private_stream(const struct transfer *transfer, CUevent event)
{
    cudaStream_t stream = NULL;
    cudaError_t error = cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    if (error)
        return error;
    if (event)
        error = cudaStreamWaitEvent(stream, event, 0);
    if (!error && !(error = queue_transfer(transfer, stream)))
        error = cudaStreamSynchronize(stream);
    cudaStreamDestroy(stream);
    return error;
}

/* Uses the legacy stream only before it blocks, so a capture may begin meanwhile. */
static cudaError_t run_after_legacy_stream(const struct transfer *transfer)
{
    CUevent event = NULL;
    cudaError_t error = VRAM_DRIVER_CALL(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
    if (error)
        return error;
    if (!(error = VRAM_DRIVER_CALL(cuEventRecord, event, CU_STREAM_LEGACY)))
        error = run_on_private_stream(transfer, event);
    vram_driver.cuEventDestroy(event);
    return error;
}

static vram_status fill_memory(struct vram_gpu *self, void *to, int byte, size_t bytes, vram_stream stream)
{
    struct transfer fill = {.to = to, .byte = byte, .bytes = bytes};
    RETURN_RELAXED_CALL(self, "cudaMemsetAsync",
                        stream ? queue_transfer(&fill, stream) : run_on_private_stream(&fill, NULL));
}

static vram_status run_copy(struct vram_gpu *self, const struct transfer *copy, bool follows_legacy_stream)
{
    RETURN_RELAXED_CALL(self, "cudaMemcpyAsync",
                        follows_legacy_stream ? run_after_legacy_stream(copy) : run_on_private_stream(copy, NULL));
}

/* A copy between GPUs follows all work on both, as cudaMemcpyPeer does. A copy also follows all work if the legacy
 * stream cannot order it: another context is current, or a blocking stream captures. */
static vram_status copy_memory(struct vram_gpu *self, void *to, struct vram_gpu *to_gpu, const void *from,
                               struct vram_gpu *from_gpu, size_t bytes)
{
    struct transfer copy = {.to = to, .from = from, .bytes = bytes};
    struct vram_gpu *other = self == to_gpu ? from_gpu : to_gpu;
    bool is_peer_copy = other && other != self;
    if (!is_peer_copy && vram_cuda_check_context(self) && vram_cuda_can_use_legacy_stream(self))
        return run_copy(self, &copy, true);
    vram_status status = vram_cuda_synchronize_device(self);
    if (status == VRAM_OK && is_peer_copy) {
        copy.to_ordinal = to_gpu->info.cuda_ordinal;
        copy.from_ordinal = from_gpu->info.cuda_ordinal;
        status = vram_cuda_synchronize_device(other);
    }
    return status == VRAM_OK ? run_copy(self, &copy, false) : status;
}

/* ---- Streams */

/* cuStreamGetId on a capturing stream would invalidate the capture. */
VRAM_INLINE cudaError_t get_id_unless_capturing(vram_stream stream, bool *is_capturing, uint64_t *id)
{
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    unsigned long long cuda_id = 0;
    cudaError_t error = VRAM_DRIVER_CALL(cuStreamIsCapturing, stream, &capture);
    *is_capturing = capture != CU_STREAM_CAPTURE_STATUS_NONE;
    if (!error && !*is_capturing)
        error = VRAM_DRIVER_CALL(cuStreamGetId, stream, &cuda_id);
    *id = cuda_id;
    return error;
}

static vram_status get_id_in_context(struct vram_gpu *self, vram_stream stream, bool *is_capturing, uint64_t *id)
{
    RETURN_CALL(self, "Identifying the stream", get_id_unless_capturing(stream, is_capturing, id));
}

/* A reset destroys the streams, so there has been none since a stream that is still alive was last seen. */
VRAM_INLINE void detect_reset_unless_stream_is_known(struct vram_gpu *self, uint64_t id)
{
    _Atomic uint64_t *known_id = &self->live_stream_ids[vram_hash_stream(id, VRAM_LIVE_STREAM_BITS)];
    if (VRAM_LIKELY(*known_id == id + 1))
        return;
    vram_cuda_check_context(self);
    *known_id = id + 1;
}

static VRAM_COLD vram_status get_stream_id_slow(struct vram_gpu *self, vram_stream stream, uint64_t *id)
{
    if (vram_is_default_stream(stream) && !vram_cuda_check_context(self))
        return VRAM_ERR_BUSY;
    bool is_capturing = false;
    vram_status status = get_id_in_context(self, stream, &is_capturing, id);
    if (status != VRAM_OK || !is_capturing)
        return status;
    return VRAM_FAIL(VRAM_ERR_CAPTURING,
                     "Stream %p is capturing a graph. Only a block that is requested with the flag VRAM_GRAPH can be "
                     "allocated or freed there; make other calls before or after the capture.",
                     (void *)stream);
}

static vram_status get_stream_id(struct vram_gpu *self, vram_stream stream, uint64_t *id)
{
    const struct vram_tracked_stream *tracked = vram_tracker_find_stream(stream);
    if (tracked) {
        *id = tracked->id;
        return VRAM_OK;
    }
    bool is_capturing = false;
    if (VRAM_UNLIKELY(!vram_cuda_can_call_directly(self, stream) ||
                      get_id_unless_capturing(stream, &is_capturing, id) || is_capturing))
        return get_stream_id_slow(self, stream, id);
    detect_reset_unless_stream_is_known(self, *id);
    return VRAM_OK;
}

static vram_status query_stream_in_context(struct vram_gpu *self, vram_stream stream)
{
    RETURN_RELAXED_CALL(self, "cuStreamQuery", VRAM_DRIVER_CALL(cuStreamQuery, stream));
}

static bool query_stream(struct vram_gpu *self, vram_stream stream)
{
    return (stream != VRAM_LEGACY_HANDLE || vram_cuda_can_use_legacy_stream(self)) &&
           query_stream_in_context(self, stream) == VRAM_OK;
}

void vram_cuda_open(struct vram_gpu *gpu, const vram_gpu_info *info)
{
    static const struct vram_stream_backend ops = {
        .synchronize_device = vram_cuda_synchronize_device,
        .fill_memory = fill_memory,
        .copy_memory = copy_memory,
        .close = close_gpu,
        .detect_reset = vram_cuda_detect_reset,
        .check_context = vram_cuda_check_context,
        .get_stream_id = get_stream_id,
        .get_capture_info = vram_cuda_get_capture_info,
        .add_graph_destructor = vram_cuda_add_graph_destructor,
        .get_capture_dependencies = vram_cuda_get_capture_dependencies,
        .stream_depends_on = vram_cuda_stream_depends_on,
        .query_stream = query_stream,
        .record_event = vram_cuda_record_event,
        .stream_wait_event = vram_cuda_stream_wait_event,
        .query_event = vram_cuda_query_event,
        .destroy_event = vram_cuda_destroy_event,
    };
    *gpu = (struct vram_gpu){
        .ops = &ops, .queues_work = true, .is_cuda = true, .has_pools = true, .epoch = 1, .info = *info};
}
