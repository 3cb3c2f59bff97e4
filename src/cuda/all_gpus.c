/* The stream backend of memory that every GPU can access. A stream may belong to any GPU, and a synchronization covers
 * each GPU that has a context. Operations that need no particular GPU run on the `home` GPU. */
#include "cuda/cuda.h"

#include "base/error.h"
#include "cuda/context.h"

/* All that CUDA sees: a program may use one that it has hidden from the pool. */
static struct vram_gpu members[VRAM_MAX_GPUS];
static int member_count;

static bool is_active(const struct vram_gpu *member)
{
    return member_count == 1 || vram_cuda_has_active_context(member->info.cuda_ordinal);
}

static vram_status find_member(vram_stream stream, struct vram_gpu **member)
{
    int ordinal = 0;
    vram_status status = vram_cuda_get_stream_ordinal(stream, &ordinal);
    if (status == VRAM_OK && ordinal >= member_count)
        return VRAM_FAIL(VRAM_ERR_INVALID_ARGUMENT, "libvram knows only the first %d GPUs.", member_count);
    *member = &members[ordinal];
    return status;
}

static vram_status synchronize_device(struct vram_gpu *self)
{
    (void)self;
    vram_status status = VRAM_OK;
    for (struct vram_gpu *member = members; member < members + member_count && status == VRAM_OK; member++) {
        if (!is_active(member))
            continue;
        status = member->ops->synchronize_device(member);
    }
    return status;
}

/* CUDA does not promise that two GPUs' legacy streams have different ids. */
static vram_status get_stream_id(struct vram_gpu *self, vram_stream stream, uint64_t *id)
{
    vram_cuda_check_context(self);
    struct vram_gpu *member = NULL;
    vram_status status = find_member(stream, &member);
    if (status == VRAM_OK && (status = member->ops->get_stream_id(member, stream, id)) == VRAM_OK)
        *id = *id * VRAM_MAX_GPUS + (uint64_t)(member - members);
    return status;
}

static vram_status record_event(struct vram_gpu *self, vram_stream stream, struct vram_gpu_event **event)
{
    (void)self;
    struct vram_gpu *member = NULL;
    vram_status status = find_member(stream, &member);
    return status == VRAM_OK ? member->ops->record_event(member, stream, event) : status;
}

static vram_status get_capture_info(struct vram_gpu *self, vram_stream stream, struct vram_capture *capture)
{
    (void)self;
    struct vram_gpu *member = NULL;
    vram_status status = find_member(stream, &member);
    return status == VRAM_OK ? member->ops->get_capture_info(member, stream, capture) : status;
}

static void close_all(struct vram_gpu *self)
{
    void (*close_one)(struct vram_gpu *) = members->ops->close;
    close_one(self);
    for (; member_count > 0; member_count--)
        close_one(&members[member_count - 1]);
}

static void open_members(void)
{
    for (member_count = 0; member_count < vram_cuda_count_gpus(); member_count++) {
        vram_cuda_open(&members[member_count], &(vram_gpu_info){.cuda_ordinal = member_count});
        members[member_count].has_pools = false;
    }
}

vram_status vram_cuda_open_all_gpus(struct vram_gpu *gpu, const vram_gpu_info *home)
{
    static struct vram_stream_backend ops;
    vram_status status = vram_cuda_check_phase();
    if (!member_count)
        open_members();
    vram_cuda_open(gpu, home);
    if (!ops.close) {
        ops = *gpu->ops;
        ops.synchronize_device = synchronize_device;
        ops.get_stream_id = get_stream_id;
        ops.record_event = record_event;
        ops.get_capture_info = get_capture_info;
        ops.close = close_all;
    }
    gpu->ops = &ops;
    return status;
}
