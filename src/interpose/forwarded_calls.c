/* Records the allocations that the link wrapper forwards to CUDA, for a relinked plug-in that the hooks do not reach.
 */
#include "vram_adapters.h"

#include "cuda/cuda.h"
#include "runtime/external.h"
#include "runtime/thread.h"

/* The hooks, if they have seen the call, have recorded it already. */
static void record_allocation(int device, struct vram_external_key key, size_t bytes, const void *caller)
{
    struct vram_external_request request = {.device = device, .allocation.bytes = bytes, .from_link_wrapper = true};
    vram_runtime_lock_unchecked();
    const struct vram_external *known = vram_external_table_find(key);
    bool is_new = (!known || known->from_link_wrapper) && vram_runtime_start_provisionally() == VRAM_OK;
    vram_runtime_unlock();
    if (is_new && vram_runtime.trace_level && vram_external_begin(&request, caller) == VRAM_OK)
        vram_external_commit(&request, key, NULL);
}

static void record_free(struct vram_external_key key)
{
    if (!vram_external_sequence)
        return;
    vram_external_lock();
    struct vram_external *known = vram_external_table_find(key);
    if (known && known->from_link_wrapper)
        vram_external_table_release(known, &(struct vram_external_free){0});
    vram_runtime_unlock();
}

void vram_port_note(vram_port_event event, void *ptr, size_t bytes, const void *caller)
{
    struct vram_external_key key = {VRAM_KEY_ADDRESS, (uintptr_t)ptr};
    int ordinal = 0;
    if (event == VRAM_PORT_ENTERING || event == VRAM_PORT_LEAVING)
        vram_thread.is_in_wrapped_call = event == VRAM_PORT_ENTERING;
    if (!ptr)
        return;
    if (event == VRAM_PORT_FREEING) {
        record_free(key);
    } else if (event == VRAM_PORT_GOT_PINNED) {
        record_allocation(VRAM_PINNED_ID, key, bytes, caller);
    } else if (vram_cuda_get_current_ordinal(&ordinal) == VRAM_OK) {
        record_allocation(VRAM_FIRST_MANAGED_ID - ordinal, key, bytes, caller);
    }
}
