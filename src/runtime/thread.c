/* Each thread's stacks of devices and tags. */
#include "runtime/thread.h"

#include "base/error.h"

_Thread_local struct vram_thread vram_thread;

/* Pushes do not outlive a shutdown. */
static void discard_stale_devices(struct vram_thread *thread)
{
    if (thread->device && !vram_layout_pool(&vram_runtime.layout, thread->device)) {
        thread->device = NULL;
        thread->device_depth = 0;
    }
}

vram_status vram_select_slow(vram_device *device, struct vram_pool **out)
{
    if (device)
        return VRAM_FAIL(VRAM_ERR_INVALID_ARGUMENT,
                         "%p is not a device. Handles come from vram_device_find, and end at vram_shutdown.",
                         (void *)device);
    discard_stale_devices(&vram_thread);
    return vram_place_by_default(&vram_runtime.layout, &vram_runtime.placement, out);
}

const struct vram_tag *vram_acquire_thread_tag(void)
{
    const struct vram_thread *thread = &vram_thread;
    if (!thread->tag)
        return thread->range_name ? vram_tag_intern(thread->range_name) : NULL;
    vram_tag_retain(thread->tag);
    return thread->tag;
}

static void record_push(void)
{
    if (!vram_runtime.any_push)
        vram_runtime.any_push = true;
}

static vram_status report_stack_overflow(const char *call)
{
    return VRAM_FAIL(VRAM_ERR_INVALID_ARGUMENT, "%s is already %d deep on this thread. Is a pop missing?", call,
                     VRAM_MAX_PUSH_DEPTH);
}

static vram_status report_empty_stack(const char *kind)
{
    return VRAM_FAIL(VRAM_ERR_INVALID_ARGUMENT,
                     "vram_%s_pop has nothing to pop. Each pop must follow a vram_%s_push on the same thread.", kind,
                     kind);
}

vram_status vram_device_push(vram_device *device)
{
    struct vram_thread *thread = &vram_thread;
    struct vram_pool *pool = NULL;
    vram_status status = device ? vram_start_and_select(device, &pool) : VRAM_NULL_ARGUMENT("device");
    if (status != VRAM_OK)
        return status;
    discard_stale_devices(thread);
    if (thread->device_depth == VRAM_MAX_PUSH_DEPTH)
        return report_stack_overflow(__func__);
    thread->devices_below[thread->device_depth++] = thread->device;
    thread->device = device;
    record_push();
    return VRAM_OK;
}

vram_status vram_device_pop(void)
{
    struct vram_thread *thread = &vram_thread;
    vram_status status = vram_check_caller();
    if (status != VRAM_OK)
        return status;
    if (thread->device_depth == 0)
        return report_empty_stack("device");
    thread->device = thread->devices_below[--thread->device_depth];
    return VRAM_OK;
}

vram_status vram_tag_push(const char *tag)
{
    struct vram_thread *thread = &vram_thread;
    vram_status status = tag ? vram_check_caller() : VRAM_NULL_ARGUMENT("tag");
    if (status != VRAM_OK)
        return status;
    if (thread->tag_depth == VRAM_MAX_PUSH_DEPTH)
        return report_stack_overflow(__func__);
    const struct vram_tag *copy = vram_tag_intern(tag);
    if (!copy)
        return VRAM_FAIL_NO_HOST_MEMORY();
    thread->tags_below[thread->tag_depth++] = thread->tag;
    thread->tag = copy;
    record_push();
    return VRAM_OK;
}

vram_status vram_tag_pop(void)
{
    struct vram_thread *thread = &vram_thread;
    vram_status status = vram_check_caller();
    if (status != VRAM_OK)
        return status;
    if (thread->tag_depth == 0)
        return report_empty_stack("tag");
    vram_tag_release(thread->tag);
    thread->tag = thread->tags_below[--thread->tag_depth];
    return VRAM_OK;
}
