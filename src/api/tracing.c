/* What a program can add to the log, or take from it. */
#include "api/arguments.h"
#include "pool/inspect.h"
#include "runtime/marks.h"
#include "runtime/runtime.h"
#include "trace/dump.h"
#include "trace/log.h"

vram_status vram_mark(const char *name)
{
    vram_status status = name ? vram_check_caller() : VRAM_NULL_ARGUMENT("name");
    if (status == VRAM_OK)
        vram_log_mark(&(struct vram_event){.kind = VRAM_EVENT_MARK, .name = name});
    return status;
}

vram_status vram_set_log_callback(vram_log_callback callback, void *context)
{
    if (!vram_log_in_callback())
        vram_log_flush(); /* what an exception left belongs to the old callback */
    vram_status status = vram_runtime_lock();
    if (status != VRAM_OK)
        return status;
    /* The fast paths skip the check for a call from the callback, so they close first and open last. */
    vram_runtime.has_log_callback = true;
    vram_runtime_update_fast_path();
    vram_log_set_callback(callback, context);
    vram_runtime.has_log_callback = callback != NULL;
    vram_runtime_update_fast_path();
    vram_runtime_unlock();
    return VRAM_OK;
}

vram_status vram_dump(const char *path)
{
    vram_status status = vram_start();
    if (status != VRAM_OK)
        return status;
    struct vram_layout *layout = &vram_runtime.layout;
    struct vram_dump dump;
    vram_runtime_lock(); /* so that no device is added meanwhile */
    vram_dump_begin(&dump);
    vram_layout_lock_pools(layout);
    for (int i = 0; i < layout->pool_count; i++)
        vram_pool_visit(layout->pools[i], vram_dump_add_event, &dump);
    vram_layout_unlock_pools(layout);
    vram_runtime_unlock();
    return vram_dump_finish(&dump, path);
}
