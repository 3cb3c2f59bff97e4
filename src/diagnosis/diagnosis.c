#include "diagnosis/diagnosis.h"

#include "trace/line.h"

#define SIZE(bytes) vram_format_size(bytes).text
#define LOWER_BOUND " That is a lower bound: the program may request more afterwards."

#define VIRTUAL_PAGE_BYTES (2 * VRAM_MIB)

static size_t add_saturating(size_t a, size_t b)
{
    return a + vram_min(b, SIZE_MAX - a);
}

/* For a setting's value, rounded up. */
static size_t to_mib(size_t bytes)
{
    return bytes / VRAM_MIB + (bytes % VRAM_MIB != 0);
}

static bool is_host_memory(const struct vram_device_label *device)
{
    return device->id < 0;
}

/* ---- Cause ---- */

enum vram_cause vram_diagnose_cause(const struct vram_oom_info *info)
{
    const struct vram_device_label *device = info->device;
    size_t needed_bytes = info->needed_bytes;
    size_t idle_bytes = info->external ? 0 : vram_saturating_sub(info->counters.reserved_bytes, info->used_bytes);
    bool exceeds_job_limit =
        info->job_limit_bytes &&
        needed_bytes > vram_saturating_sub(info->job_limit_bytes, info->job_used_bytes) + idle_bytes;
    bool exceeds_limit = device->limit_bytes != SIZE_MAX &&
                         info->request_bytes > vram_saturating_sub(device->limit_bytes, info->used_bytes);
    if (exceeds_job_limit && (!exceeds_limit || info->job_limit_bytes <= device->limit_bytes))
        return VRAM_CAUSE_JOB;
    if (exceeds_limit)
        return VRAM_CAUSE_LIMIT;

    /* The driver can fail a request that fits in what it reports as free, which is not fragmentation. */
    if (needed_bytes <= info->counters.free_bytes && needed_bytes > info->growable_bytes)
        return VRAM_CAUSE_FRAGMENTATION;
    if (is_host_memory(device))
        return VRAM_CAUSE_DEVICE;

    size_t max_context_bytes = vram_get_max_context_bytes(device->gpu_bytes);
    bool fits_alone = needed_bytes <= vram_saturating_sub(device->gpu_bytes, info->sibling_bytes + info->used_bytes);
    return fits_alone && info->untracked_bytes > max_context_bytes ? VRAM_CAUSE_OUTSIDE : VRAM_CAUSE_DEVICE;
}

/* ---- Reason ---- */

/* Needed where two sizes are so close that they print alike. */
static void append_shortfall(struct vram_text *text, size_t available_bytes, size_t needed_bytes)
{
    if (available_bytes < needed_bytes && needed_bytes - available_bytes < needed_bytes / 50)
        vram_text_append(text, ", which is %s too little", SIZE(needed_bytes - available_bytes));
}

static void append_device_reason(struct vram_text *text, const struct vram_oom_info *info)
{
    if (info->device->id == VRAM_PINNED_ID) {
        vram_text_append(text, "with %s pinned, the host and this process's cgroup can spare only %s more",
                         SIZE(info->used_bytes), SIZE(info->counters.free_bytes));
        return;
    }
    vram_text_append(text, "this program needs more than the %s has: it uses %s of %s, and %s is free",
                     is_host_memory(info->device) ? "host" : "GPU", SIZE(info->used_bytes),
                     SIZE(info->device->gpu_bytes), SIZE(info->counters.free_bytes));
    append_shortfall(text, info->counters.free_bytes, info->needed_bytes);
}

void vram_text_append_reason(struct vram_text *text, const struct vram_oom_info *info)
{
    if (vram_reservation_failed(info, info->device))
        vram_text_append(text, "its fixed reservation of %s failed, because ", SIZE(info->needed_bytes));
    switch (info->cause) {
    case VRAM_CAUSE_LIMIT:
        vram_text_append(text, "with %s in use, the request would exceed the limit of %s", SIZE(info->used_bytes),
                         SIZE(info->counters.total_bytes));
        append_shortfall(text, info->counters.total_bytes, add_saturating(info->used_bytes, info->needed_bytes));
        break;
    case VRAM_CAUSE_JOB:
        vram_text_append(text, "the job's processes hold %s of this GPU, and %s more would exceed the job limit of %s",
                         SIZE(info->job_used_bytes), SIZE(info->needed_bytes), SIZE(info->job_limit_bytes));
        break;
    case VRAM_CAUSE_FRAGMENTATION:
        vram_text_append(text, "%s is free, but the largest free block is %s", SIZE(info->counters.free_bytes),
                         SIZE(info->largest_free_block_bytes));
        append_shortfall(text, info->largest_free_block_bytes, info->needed_bytes);
        break;
    case VRAM_CAUSE_OUTSIDE:
        vram_text_append(text, "%s of the GPU's %s is held outside the pool", SIZE(info->untracked_bytes),
                         SIZE(info->device->gpu_bytes));
        break;
    case VRAM_CAUSE_DEVICE:
        append_device_reason(text, info);
        break;
    case VRAM_CAUSE_INJECTED:
        vram_text_append(text, "VRAM_FAIL_AT selected this allocation");
        return;
    case VRAM_CAUSE_FRACTION:
        return;
    }
    if (info->graph_bytes)
        vram_text_append(text, "; CUDA graphs hold %s that the program has freed", SIZE(info->graph_bytes));
}

/* ---- Suggestion ---- */

/* "VRAM_LIMIT=96M": the setting that bounds `device`, with a value of at least `bytes`. */
static void append_limit_setting(struct vram_text *text, const struct vram_device_label *device, size_t bytes)
{
    if (device->id <= VRAM_PINNED_ID)
        vram_text_append(text, "VRAM_%s_LIMIT=%zuM", device->id == VRAM_PINNED_ID ? "PINNED" : "MANAGED",
                         to_mib(bytes));
    else if (device->is_partition)
        vram_text_append(text, "this partition to %zuM in VRAM_PARTITIONS", to_mib(bytes));
    else
        vram_text_append(text, "VRAM_LIMIT=%zuM%s", to_mib(bytes),
                         device->has_fraction ? " in place of VRAM_FRACTION" : "");
}

static void append_limit_suggestion(struct vram_text *text, const struct vram_oom_info *info)
{
    size_t required_bytes = add_saturating(info->used_bytes, info->needed_bytes);
    vram_text_append(text, "Use %s less", SIZE(vram_saturating_sub(required_bytes, info->counters.total_bytes)));
    if (!is_host_memory(info->device) && required_bytes > info->device->gpu_bytes) {
        vram_text_append(text, ". No limit is high enough, because the GPU has %s.", SIZE(info->device->gpu_bytes));
        return;
    }
    vram_text_append(text, ", or set ");
    append_limit_setting(text, info->device, required_bytes);
    vram_text_append(text, "." LOWER_BOUND);
}

static void append_job_suggestion(struct vram_text *text, const struct vram_oom_info *info)
{
    size_t required_bytes = add_saturating(info->job_used_bytes, info->needed_bytes);
    vram_text_append(text, "Use %s less in the job, or ",
                     SIZE(vram_saturating_sub(required_bytes, info->job_limit_bytes)));
    if (required_bytes > info->device->gpu_bytes)
        vram_text_append(text, "run fewer of its processes on this GPU, which has %s.", SIZE(info->device->gpu_bytes));
    else
        vram_text_append(text, "set VRAM_JOB_LIMIT=%zuM." LOWER_BOUND, to_mib(required_bytes));
}

static void append_fragmentation_suggestion(struct vram_text *text, const struct vram_oom_info *info)
{
    const struct vram_device_label *device = info->device;
    if (info->remappable_bytes &&
        info->remappable_bytes / VIRTUAL_PAGE_BYTES > (info->needed_bytes - 1) / VIRTUAL_PAGE_BYTES)
        vram_text_append(text, "Set VRAM_VIRTUAL=on, which could have used the free blocks, unless you need CUDA IPC, "
                               "cudaDeviceEnablePeerAccess or MPI on GPU buffers.");
    else
        vram_text_append(text,
                         "Allocate large and long-lived blocks first, so that small ones do not split the free space.");

    size_t required_bytes = add_saturating(info->counters.reserved_bytes, info->needed_bytes);
    if (device->limit_bytes < required_bytes &&
        required_bytes <= vram_saturating_sub(device->gpu_bytes, info->untracked_bytes)) {
        vram_text_append(text, " Or set ");
        append_limit_setting(text, device, required_bytes);
        vram_text_append(text, ", which is enough for this request.");
    }
    vram_text_append(text, " `vram fit LOG` finds a limit for the whole run.");
}

static void append_device_suggestion(struct vram_text *text, const struct vram_oom_info *info)
{
    bool is_host = is_host_memory(info->device);
    size_t missing_bytes = vram_saturating_sub(info->needed_bytes, info->counters.free_bytes);
    if (info->needed_bytes > info->device->gpu_bytes)
        vram_text_append(text, "Check how the size is computed: it exceeds the whole %s. Or use ",
                         is_host ? "host" : "GPU");
    else if (missing_bytes)
        vram_text_append(text, "Use at least %s less, starting with the biggest owners, or use ", SIZE(missing_bytes));
    else
        vram_text_append(text, "Use less memory, starting with the biggest owners, or use ");
    vram_text_append(text, is_host ? "a host with more memory." : "a bigger GPU or more GPUs.");
}

void vram_text_append_suggestion(struct vram_text *text, const struct vram_oom_info *info)
{
    if (vram_reservation_failed(info, info->device)) {
        vram_text_append(text,
                         "Wait until the GPU has more free memory, reserve less, or set VRAM_GROWTH=on to reserve "
                         "memory on demand.");
        return;
    }
    switch (info->cause) {
    case VRAM_CAUSE_LIMIT:
        append_limit_suggestion(text, info);
        break;
    case VRAM_CAUSE_JOB:
        append_job_suggestion(text, info);
        break;
    case VRAM_CAUSE_FRAGMENTATION:
        append_fragmentation_suggestion(text, info);
        break;
    case VRAM_CAUSE_OUTSIDE:
        vram_text_append(text,
                         "`vram devices` lists the processes on the GPU. Use another GPU, or give them a VRAM_LIMIT.");
        if (!info->external)
            vram_text_append(text, " If a library of this process holds the memory, `vram run --preload` shows which.");
        break;
    case VRAM_CAUSE_DEVICE:
        append_device_suggestion(text, info);
        break;
    case VRAM_CAUSE_INJECTED:
        vram_text_append(text, "Unset VRAM_FAIL_AT.");
        return;
    case VRAM_CAUSE_FRACTION:
        return;
    }
    if (info->graph_bytes)
        vram_text_append(text, " Destroy the graphs that you no longer launch, which frees their memory.");
}
