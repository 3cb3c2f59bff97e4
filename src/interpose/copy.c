/* Announces this copy of libvram to libvram_preload.so, and joins the first copy if the process has several. */
#include "interpose/copy.h"

#include "cuda/recursion_guard.h"
#include "memory/limit.h"

#include <dlfcn.h>
#include <string.h>

#ifdef VRAM_HAS_CUDA
extern VRAM_HIDDEN const struct vram_hook_table vram_hook_table;
#define HOOKS (&vram_hook_table)
#else
#define HOOKS NULL
#endif

static bool is_in_own_cuda_call(void)
{
    return vram_recursion_depth;
}

__attribute__((used)) struct vram_copy vram_this_copy = {.version = VRAM_PROJECT_VERSION,
                                                         .hooks = HOOKS,
                                                         .get_limit_table = vram_limit_get_table,
                                                         .is_in_own_cuda_call = is_in_own_cuda_call};

#define STRINGIFY(text) #text
#define EXPAND_TO_STRING(macro) STRINGIFY(macro)

// clang-format off
__asm__(".pushsection .note.libvram, \"a\", %note\n"
        ".balign 4\n"
        ".long 2f - 1f, 8, " EXPAND_TO_STRING(VRAM_NOTE_TYPE) "\n"
        "1: .asciz \"" VRAM_NOTE_NAME "\"\n"
        "2: .balign 4\n"
        ".hidden __ehdr_start\n"
        ".long vram_this_copy - .\n"
        ".long __ehdr_start - . + 4\n"
        ".popsection\n");
// clang-format on

bool vram_any_copy_is_in_cuda_call(void)
{
    for (const struct vram_copy *copy = vram_this_copy.next; copy; copy = copy->next) {
        if (copy->is_in_own_cuda_call())
            return true;
    }
    return vram_recursion_depth;
}

static void keep_loaded(const void *address)
{
    Dl_info module;
    if (dladdr(address, &module) && !dlopen(module.dli_fname, RTLD_LAZY | RTLD_NOLOAD))
        dlerror();
}

/* Each copy has its own pools and log, but all charge the first copy's limit counters. The loader runs one constructor
 * at a time. */
__attribute__((constructor(101))) static void join_first_copy(void)
{
    struct vram_copy *first = vram_find_first_copy();
    if (!first || first == &vram_this_copy || strcmp(first->version, vram_this_copy.version) != 0)
        return;
    keep_loaded(first);
    keep_loaded(&vram_this_copy);
    vram_limit_adopt_table(first->get_limit_table());
    vram_this_copy.next = first->next;
    first->next = &vram_this_copy;
}
