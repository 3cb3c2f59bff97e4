#include "interpose/preload/variables.h"

#include "interpose/preload/binding.h"
#include "interpose/preload/modules.h"
#include "interpose/preload/real_dlsym.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#if defined(__x86_64__)
enum { GOT_RELOCATION = R_X86_64_GLOB_DAT, ADDRESS_RELOCATION = R_X86_64_64 };
#else
enum { GOT_RELOCATION = R_AARCH64_GLOB_DAT, ADDRESS_RELOCATION = R_AARCH64_ABS64 };
#endif

struct reference {
    void **slot;
    const char *name;
    bool is_read_only;
    struct reference *next;
};

struct scan {
    struct dl_phdr_info own_module;
    size_t module_count;
    size_t scanned_count; /* of modules that an earlier scan has covered */
    struct reference *references;
};

/* The loader protects the whole pages of PT_GNU_RELRO after it has relocated the module. */
static bool is_read_only(const struct dl_phdr_info *module, const void *address)
{
    uintptr_t page_mask = -(uintptr_t)getpagesize();
    for (int i = 0; i < module->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &module->dlpi_phdr[i];
        uintptr_t start = module->dlpi_addr + segment->p_vaddr;
        if (segment->p_type == PT_GNU_RELRO && (uintptr_t)address >= start &&
            (uintptr_t)address < ((start + segment->p_memsz) & page_mask))
            return true;
    }
    return false;
}

static VRAM_UNSANITIZED int collect_references(struct dl_phdr_info *module, size_t size, void *context)
{
    (void)size;
    struct scan *scan = context;
    if (scan->module_count++ < scan->scanned_count || module->dlpi_phdr == scan->own_module.dlpi_phdr)
        return 0;
    struct vram_dynamic_tables tables = vram_read_dynamic_tables(module);
    for (size_t i = tables.relative_relocation_count; i < tables.relocation_count; i++) {
        const ElfW(Rela) *relocation = &tables.relocations[i];
        const ElfW(Sym) *symbol = &tables.symbols[ELF64_R_SYM(relocation->r_info)];
        void **slot = (void **)(module->dlpi_addr + relocation->r_offset);
        uint32_t type = ELF64_R_TYPE(relocation->r_info);
        if ((type != GOT_RELOCATION && type != ADDRESS_RELOCATION) || relocation->r_offset % sizeof *slot ||
            !vram_module_contains(&scan->own_module, *slot) || ELF64_ST_TYPE(symbol->st_info) != STT_OBJECT)
            continue;
        struct reference *reference = malloc(sizeof *reference);
        if (!reference)
            break;
        *reference =
            (struct reference){slot, tables.strings + symbol->st_name, is_read_only(module, slot), scan->references};
        scan->references = reference;
    }
    return 0;
}

static void rebind(const struct reference *reference)
{
    void *variable = vram_find_in_local_scope(reference->name, (const void *)reference->slot);
    size_t page_bytes = (size_t)getpagesize();
    void *page = (void *)((uintptr_t)reference->slot & -page_bytes);
    if (!variable || (reference->is_read_only && mprotect(page, page_bytes, PROT_READ | PROT_WRITE) != 0))
        return;
    *reference->slot = variable;
    if (reference->is_read_only)
        mprotect(page, page_bytes, PROT_READ);
}

static int read_load_counts(struct dl_phdr_info *module, size_t size, void *out)
{
    (void)size;
    *(struct dl_phdr_info *)out = *module;
    return 1;
}

/* New modules are appended to the loader's list, so only an unload makes it scan them all again. */
void vram_rebind_variables(void)
{
    static atomic_ullong load_count, unload_count;
    static atomic_size_t module_count;
    struct dl_phdr_info counts;
    dl_iterate_phdr(read_load_counts, &counts);
    if (counts.dlpi_adds == load_count)
        return;
    struct scan scan = {.own_module = vram_find_module(vram_rebind_variables),
                        .scanned_count = counts.dlpi_subs == unload_count ? module_count : 0};
    vram_keep_loaded(vram_rebind_variables); /* waits until another thread's dlopen has relocated its modules */
    dl_iterate_phdr(collect_references, &scan);
    for (struct reference *reference = scan.references, *next; reference; reference = next) {
        next = reference->next;
        rebind(reference);
        free(reference);
    }
    module_count = scan.module_count;
    unload_count = counts.dlpi_subs;
    load_count = counts.dlpi_adds;
}
