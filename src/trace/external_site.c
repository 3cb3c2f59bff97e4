#include "trace/external_site.h"

#include "trace/stack.h"

#define CUDART "libcudart"

static const char *const forwarding_modules[] = {CUDART, "libcuda.so", "libffi", "_ctypes", NULL};

/* The values of a site's `frame_words` that are not sizes. */
enum { NOT_MEASURED = 0, NOT_FORWARDING = -1, UNKNOWN_SIZE = -2 };

struct vram_site *vram_find_external_site(const void *caller, bool with_stack)
{
    return vram_site_find_caller(caller, forwarding_modules, with_stack);
}

/* cudart's frames have a fixed size, and libffi's do not. */
static int measure_frame(const void *address, const void *const *slot)
{
    if (!vram_site_try_lock())
        return NOT_MEASURED;
    bool is_forwarding = vram_is_in_listed_module(address, forwarding_modules);
    bool is_cudart = vram_is_in_listed_module(address, (const char *const[]){CUDART, NULL});
    vram_site_unlock();
    int word_count = is_cudart ? vram_stack_measure_frame(slot) : 0;
    return word_count ? word_count : is_forwarding ? UNKNOWN_SIZE : NOT_FORWARDING;
}

static VRAM_COLD struct vram_site *measure_and_unwind(const void *caller, const void *address, const void *const *slot)
{
    struct vram_site *site = vram_site_get(address, VRAM_NO_LINE);
    if (site && site->key && site->frame_words == NOT_MEASURED)
        site->frame_words = measure_frame(address, slot);
    return vram_find_external_site(caller, false);
}

struct vram_site *vram_find_external_site_fast(const void *caller, const void *const *slot)
{
    for (const void *address = caller;; address = vram_stack_read_return_address(slot)) {
        struct vram_site *site = vram_site_find_cached(address, VRAM_NO_LINE);
        int frame_words = site ? atomic_load_explicit(&site->frame_words, memory_order_relaxed) : NOT_MEASURED;
        if (frame_words == NOT_FORWARDING)
            return site;
        if (frame_words <= 0)
            return measure_and_unwind(caller, address, slot);
        slot += frame_words;
    }
}
