#include "interpose/preload/modules.h"

#include <string.h>

/* The loader relocates the dynamic section in place, unless it is read-only as in the vDSO. */
static const void *get_table_address(const struct dl_phdr_info *module, const ElfW(Dyn) * entry)
{
    ElfW(Addr) address = entry->d_un.d_ptr;
    return (const void *)(address < module->dlpi_addr ? module->dlpi_addr + address : address);
}

static const ElfW(Dyn) * find_dynamic_section(const struct dl_phdr_info *module)
{
    for (int i = 0; i < module->dlpi_phnum; i++) {
        if (module->dlpi_phdr[i].p_type == PT_DYNAMIC)
            return (const ElfW(Dyn) *)(module->dlpi_addr + module->dlpi_phdr[i].p_vaddr);
    }
    return NULL;
}

struct vram_dynamic_tables vram_read_dynamic_tables(const struct dl_phdr_info *module)
{
    struct vram_dynamic_tables tables = {0};
    for (const ElfW(Dyn) *entry = find_dynamic_section(module); entry && entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == DT_SYMTAB)
            tables.symbols = get_table_address(module, entry);
        else if (entry->d_tag == DT_STRTAB)
            tables.strings = get_table_address(module, entry);
        else if (entry->d_tag == DT_GNU_HASH)
            tables.gnu_hash = get_table_address(module, entry);
        else if (entry->d_tag == DT_HASH)
            tables.sysv_hash = get_table_address(module, entry);
        else if (entry->d_tag == DT_RELA)
            tables.relocations = get_table_address(module, entry);
        else if (entry->d_tag == DT_RELASZ)
            tables.relocation_count = entry->d_un.d_val / sizeof(ElfW(Rela));
        else if (entry->d_tag == DT_RELACOUNT)
            tables.relative_relocation_count = entry->d_un.d_val;
    }
    return tables;
}

bool vram_module_contains(const struct dl_phdr_info *module, const void *address)
{
    for (int i = 0; i < module->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &module->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD && (uintptr_t)address - module->dlpi_addr - segment->p_vaddr < segment->p_memsz)
            return true;
    }
    return false;
}

static bool is_definition(const struct vram_dynamic_tables *tables, uint32_t index, const char *name)
{
    const ElfW(Sym) *symbol = &tables->symbols[index];
    return symbol->st_shndx != SHN_UNDEF && strcmp(tables->strings + symbol->st_name, name) == 0;
}

/* The table is four header words, a Bloom filter, the buckets, and a chain word for each hashed symbol. The low bit of
 * a chain word marks the end of its bucket. */
static bool search_gnu_hash(const struct vram_dynamic_tables *tables, const char *name)
{
    uint32_t bucket_count = tables->gnu_hash[0], first_hashed = tables->gnu_hash[1], hash = 5381;
    const uint32_t *buckets = (const uint32_t *)((const ElfW(Addr) *)(tables->gnu_hash + 4) + tables->gnu_hash[2]);
    const uint32_t *chain = buckets + bucket_count;
    for (const char *character = name; *character; character++)
        hash = hash * 33 + (unsigned char)*character;
    for (uint32_t index = bucket_count ? buckets[hash % bucket_count] : 0; index; index++) {
        if (is_definition(tables, index, name))
            return true;
        if (chain[index - first_hashed] & 1)
            break;
    }
    return false;
}

bool vram_module_exports(const struct dl_phdr_info *module, const char *name)
{
    struct vram_dynamic_tables tables = vram_read_dynamic_tables(module);
    if (!tables.symbols || !tables.strings)
        return false;
    if (tables.gnu_hash)
        return search_gnu_hash(&tables, name);
    uint32_t symbol_count = tables.sysv_hash ? tables.sysv_hash[1] : 0;
    for (uint32_t index = 0; index < symbol_count; index++) {
        if (is_definition(&tables, index, name))
            return true;
    }
    return false;
}

struct module_search {
    const void *address;
    const char *name;
    struct dl_phdr_info result;
};

static int match_address(struct dl_phdr_info *module, size_t size, void *context)
{
    (void)size;
    struct module_search *search = context;
    if (!vram_module_contains(module, search->address))
        return 0;
    search->result = *module;
    return 1;
}

struct dl_phdr_info vram_find_module(const void *address)
{
    struct module_search search = {.address = address};
    dl_iterate_phdr(match_address, &search);
    return search.result;
}

bool vram_in_same_module(const void *first_address, const void *second_address)
{
    struct dl_phdr_info module = vram_find_module(first_address);
    return vram_module_contains(&module, second_address);
}

static int match_other_exporter(struct dl_phdr_info *module, size_t size, void *context)
{
    (void)size;
    const struct module_search *search = context;
    return !vram_module_contains(module, search->address) && !vram_module_contains(module, match_other_exporter) &&
           vram_module_exports(module, search->name);
}

bool vram_other_module_exports(const char *name, const void *excluded_address)
{
    return dl_iterate_phdr(match_other_exporter, &(struct module_search){.address = excluded_address, .name = name});
}
