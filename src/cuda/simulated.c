/* No work is ever queued, so a synchronization returns at once. The pool still takes every step that it takes on a real
 * GPU, so it counts the synchronizations and driver calls of a real one whose streams are idle. */
#include "cuda/simulated.h"

#include "base/compiler.h"
#include "cuda/gpu_info.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Whole pages are zeroed by dropping them, so that a huge zeroed block still costs nothing. */
static vram_status fill_memory(struct vram_gpu *self, void *to, int byte, size_t bytes, vram_stream stream)
{
    (void)self, (void)stream;
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t head = -(uintptr_t)to % page;
    size_t pages = byte == 0 && bytes >= VRAM_MIB ? (bytes - head) / page * page : 0;
    if (pages && madvise((char *)to + head, pages, MADV_DONTNEED) == 0) {
        memset(to, 0, head);
        memset((char *)to + head + pages, 0, bytes - head - pages);
    } else {
        memset(to, byte, bytes);
    }
    return VRAM_OK;
}

static vram_status copy_memory(struct vram_gpu *self, void *to, struct vram_gpu *to_gpu, const void *from,
                               struct vram_gpu *from_gpu, size_t bytes)
{
    (void)self, (void)to_gpu, (void)from_gpu;
    memmove(to, from, bytes);
    return VRAM_OK;
}

static vram_status synchronize_device(struct vram_gpu *self)
{
    (void)self;
    return VRAM_OK;
}

static void detect_reset(struct vram_gpu *self)
{
    (void)self;
}

static vram_status get_stream_id(struct vram_gpu *self, vram_stream stream, uint64_t *id)
{
    (void)self;
    *id = (uintptr_t)stream;
    return VRAM_OK;
}

static bool check_context(struct vram_gpu *self)
{
    (void)self;
    return true;
}

static vram_status record_event(struct vram_gpu *self, vram_stream stream, struct vram_gpu_event **event)
{
    (void)stream;
    *event = (struct vram_gpu_event *)self;
    return VRAM_OK;
}

static vram_status stream_wait_event(struct vram_gpu *self, vram_stream stream, struct vram_gpu_event *event)
{
    (void)self, (void)stream, (void)event;
    return VRAM_OK;
}

bool (*vram_simulated_has_finished)(void);

static bool has_finished(void)
{
    return !vram_simulated_has_finished || vram_simulated_has_finished();
}

static bool query_stream(struct vram_gpu *self, vram_stream stream)
{
    (void)self, (void)stream;
    return has_finished();
}

static bool query_event(struct vram_gpu *self, struct vram_gpu_event *event)
{
    (void)self, (void)event;
    return has_finished();
}

static const struct vram_stream_backend ops = {
    .synchronize_device = synchronize_device,
    .fill_memory = fill_memory,
    .copy_memory = copy_memory,
    .get_stream_id = get_stream_id,
    .detect_reset = detect_reset,
    .check_context = check_context,
    .query_stream = query_stream,
    .record_event = record_event,
    .stream_wait_event = stream_wait_event,
    .query_event = query_event,
};

static void describe_gpu(const struct vram_settings *settings, int index, int ordinal, vram_gpu_info *gpu)
{
    size_t bytes = settings->simulated_bytes[index];
    *gpu = (vram_gpu_info){.name = "Simulated GPU",
                           .total_bytes = bytes,
                           .free_bytes = bytes,
                           .cuda_ordinal = ordinal,
                           .card = index,
                           .simulated = 1};
    vram_format_uuid(gpu, "GPU", (unsigned char[16]){0x51, 0x00, 0x00, (unsigned char)index});
}

vram_status vram_simulated_list_gpus(const struct vram_settings *settings, vram_gpu_info gpus[VRAM_MAX_GPUS],
                                     int *count)
{
    int indices[VRAM_MAX_GPUS];
    for (int index = 0; index < settings->simulated_count; index++)
        describe_gpu(settings, index, index, &gpus[index]);
    *count = vram_list_visible_indices(gpus, settings->simulated_count, indices);
    for (int ordinal = 0; ordinal < *count; ordinal++)
        describe_gpu(settings, indices[ordinal], ordinal, &gpus[ordinal]);
    return *count ? VRAM_OK : vram_report_no_visible_gpu();
}

void vram_simulated_open(struct vram_gpu *gpu, const vram_gpu_info *info)
{
    *gpu = (struct vram_gpu){.ops = &ops, .queues_work = true, .epoch = 1, .info = *info};
}

void vram_cpu_open(struct vram_gpu *gpu)
{
    size_t bytes = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    *gpu = (struct vram_gpu){
        .ops = &ops,
        .epoch = 1,
        .info = {.name = "Host memory", .total_bytes = bytes, .id = -1, .cuda_ordinal = -1, .card = -1},
    };
}
