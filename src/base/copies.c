#include "base/copies.h"

#include "base/compiler.h"

#include <link.h>
#include <string.h>

/* The note's descriptor has two offsets from itself: to the struct, and to the module's start. patchelf moves notes, so
 * only their difference holds in a position-independent module, which starts at its `load_bias`. */
static struct vram_copy *read_descriptor(const int32_t *offsets, uintptr_t load_bias)
{
    return (struct vram_copy *)((load_bias ? load_bias - offsets[1] : (uintptr_t)offsets) + offsets[0]);
}

static struct vram_copy *search_notes(const char *notes, size_t bytes, size_t alignment, uintptr_t load_bias)
{
    for (size_t offset = 0; offset + sizeof(ElfW(Nhdr)) <= bytes;) {
        const ElfW(Nhdr) *header = (const ElfW(Nhdr) *)(notes + offset);
        size_t descriptor = vram_round_up(offset + sizeof *header + header->n_namesz, alignment);
        offset = vram_round_up(descriptor + header->n_descsz, alignment);
        if (offset <= bytes && header->n_type == VRAM_NOTE_TYPE && header->n_namesz == sizeof VRAM_NOTE_NAME &&
            memcmp(header + 1, VRAM_NOTE_NAME, sizeof VRAM_NOTE_NAME) == 0)
            return read_descriptor((const int32_t *)(notes + descriptor), load_bias);
    }
    return NULL;
}

static int search_module(struct dl_phdr_info *module, size_t size, void *context)
{
    (void)size;
    struct vram_copy **copy = context;
    for (int i = 0; i < module->dlpi_phnum && !*copy; i++) {
        const ElfW(Phdr) *segment = &module->dlpi_phdr[i];
        if (segment->p_type == PT_NOTE)
            *copy = search_notes((const char *)(module->dlpi_addr + segment->p_vaddr), segment->p_memsz,
                                 vram_max(segment->p_align, 4), module->dlpi_addr);
    }
    return *copy != NULL;
}

struct vram_copy *vram_find_first_copy(void)
{
    struct vram_copy *copy = NULL;
    dl_iterate_phdr(search_module, (void *)&copy);
    return copy;
}
