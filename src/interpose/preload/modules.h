/* Queries on the loaded ELF modules. They use dl_iterate_phdr, which does not wait for the lock that dlopen holds while
 * it runs constructors. dlsym and dladdr do wait, and deadlock in a thread that a constructor joins. */
#pragma once

#include <link.h>
#include <stdbool.h>

/* What the dynamic section of one module points to. An absent table is NULL. */
struct vram_dynamic_tables {
    const ElfW(Sym) * symbols;
    const char *strings;
    const uint32_t *gnu_hash, *sysv_hash;
    const ElfW(Rela) * relocations; /* not those of the PLT */
    size_t relocation_count;
    size_t relative_relocation_count; /* these come first, and name no symbol */
};

struct vram_dynamic_tables vram_read_dynamic_tables(const struct dl_phdr_info *module);
bool vram_module_contains(const struct dl_phdr_info *module, const void *address);
bool vram_module_exports(const struct dl_phdr_info *module, const char *name);

/* The module that contains `address`. Its dlpi_phdr is NULL if there is none. */
struct dl_phdr_info vram_find_module(const void *address);
bool vram_in_same_module(const void *first_address, const void *second_address);

/* True if a module exports `name`, other than this library and the module that contains `excluded_address`. */
bool vram_other_module_exports(const char *name, const void *excluded_address);
