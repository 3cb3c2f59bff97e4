#include "frameworks/torch/imports.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* glibc has already added the load bias to the entries that are addresses. 0 if there is no such entry. */
static uintptr_t get_dynamic_entry(const struct link_map *module, ElfW(Sxword) tag)
{
    const ElfW(Dyn) *entry = module->l_ld;
    while (entry->d_tag != DT_NULL && entry->d_tag != tag)
        entry++;
    return entry->d_tag == tag ? entry->d_un.d_val : 0;
}

struct import {
    const char *name;
    void **slot; /* NULL if it was not found */
};

static struct import search_relocations(const struct link_map *module, ElfW(Sxword) table_tag, ElfW(Sxword) size_tag,
                                        const char *prefix)
{
    const ElfW(Sym) *symbols = (const void *)get_dynamic_entry(module, DT_SYMTAB);
    const char *names = (const char *)get_dynamic_entry(module, DT_STRTAB);
    const ElfW(Rela) *relocations = (const void *)get_dynamic_entry(module, table_tag);
    size_t count = symbols && names && relocations ? get_dynamic_entry(module, size_tag) / sizeof *relocations : 0;
    for (size_t i = 0; i < count; i++) {
        const char *name = names + symbols[ELF64_R_SYM(relocations[i].r_info)].st_name;
        if (strncmp(name, prefix, strlen(prefix)) == 0)
            return (struct import){name, (void **)(module->l_addr + relocations[i].r_offset)};
    }
    return (struct import){0};
}

bool vram_redirect_import(void *library, const char *prefix, void *function, void **original)
{
    struct link_map *module = NULL;
    if (dlinfo(library, RTLD_DI_LINKMAP, &module) != 0)
        return false;
    struct import import = search_relocations(module, DT_JMPREL, DT_PLTRELSZ, prefix);
    if (!import.slot) /* built with -fno-plt */
        import = search_relocations(module, DT_RELA, DT_RELASZ, prefix);
    if (!import.slot || !(*original = dlsym(library, import.name)))
        return false;

    /* The page is read-only under full RELRO. It stays writable, as it may also hold the library's data. */
    size_t page_bytes = (size_t)getpagesize();
    if (mprotect((void *)((uintptr_t)import.slot & -page_bytes), page_bytes, PROT_READ | PROT_WRITE) != 0)
        return false;
    __atomic_store_n(import.slot, function, __ATOMIC_RELEASE);
    return true;
}
