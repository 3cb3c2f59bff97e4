#include "runtime/marks.h"

#include "runtime/early_marks.h"
#include "runtime/runtime.h"
#include "trace/log.h"

void vram_sample_untracked_memory(struct vram_provider *provider)
{
    if (provider->has_context)
        vram_provider_sample(provider);
    else if (vram_runtime.has_hooks)
        vram_provider_sample_current_context(provider);
}

/* True, with the layout retained, if the log is open. */
static bool retain_log_or_keep_mark(const struct vram_event *mark)
{
    vram_runtime_lock_unchecked();
    if (vram_runtime.started)
        vram_runtime_open_pending_log();
    bool is_early = !vram_runtime.has_layout || vram_runtime.log_is_pending;
    if (is_early)
        vram_keep_early_mark(mark);
    else
        vram_runtime_retain_layout();
    vram_runtime_unlock();
    return !is_early;
}

void vram_log_mark(const struct vram_event *mark)
{
    struct vram_layout *layout = &vram_runtime.layout;
    if ((vram_runtime.has_layout && !vram_runtime.log_is_pending && !vram_log_level) || !retain_log_or_keep_mark(mark))
        return;
    if (vram_log_level && vram_acquire_sample_token()) {
        for (int i = 0; i < layout->physical_device_count; i++)
            vram_sample_untracked_memory(&layout->physical_devices[i].provider);
    }
    if (vram_log_level)
        vram_log_event(mark);
    vram_runtime_release_layout();
}
