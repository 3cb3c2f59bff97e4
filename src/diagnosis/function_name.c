#include "diagnosis/function_name.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A file that has been replaced is listed with " (deleted)" after its path. */
static bool is_mapped(const char *path)
{
    char *line = NULL;
    size_t capacity = 0, length = strlen(path);
    bool found = false;
    FILE *maps = fopen("/proc/self/maps", "re");
    while (maps && !found && getline(&line, &capacity, maps) > 0) {
        const char *file = strchr(line, '/');
        found = file && strncmp(file, path, length) == 0 && file[length] == '\n';
    }
    if (maps)
        fclose(maps);
    free(line);
    return found;
}

static bool read_section(int fd, const ElfW(Ehdr) * header, size_t index, ElfW(Shdr) * section)
{
    return pread(fd, section, sizeof *section, (off_t)(header->e_shoff + index * sizeof *section)) == sizeof *section;
}

/* Returns the offset of its name among the table's strings, or 0. */
static size_t find_function(int fd, const ElfW(Shdr) * table, uintptr_t address)
{
    ElfW(Sym) symbols[128];
    for (size_t offset = 0; offset < table->sh_size; offset += sizeof symbols) {
        size_t read_bytes = table->sh_size - offset < sizeof symbols ? table->sh_size - offset : sizeof symbols;
        if (pread(fd, symbols, read_bytes, (off_t)(table->sh_offset + offset)) != (ssize_t)read_bytes)
            break;
        for (const ElfW(Sym) *symbol = symbols; symbol < symbols + read_bytes / sizeof *symbol; symbol++)
            if (ELF64_ST_TYPE(symbol->st_info) == STT_FUNC && address - symbol->st_value < symbol->st_size)
                return symbol->st_name;
    }
    return 0;
}

static bool read_name(int fd, uintptr_t address, char *name, size_t capacity)
{
    ElfW(Ehdr) header;
    ElfW(Shdr) table, strings;
    if (pread(fd, &header, sizeof header, 0) != sizeof header)
        return false;
    for (size_t i = 0; i < header.e_shnum && read_section(fd, &header, i, &table); i++) {
        size_t offset =
            table.sh_type == SHT_SYMTAB || table.sh_type == SHT_DYNSYM ? find_function(fd, &table, address) : 0;
        if (!offset || !read_section(fd, &header, table.sh_link, &strings))
            continue;
        ssize_t length = pread(fd, name, capacity - 1, (off_t)(strings.sh_offset + offset));
        name[length > 0 ? length : 0] = '\0';
        return *name;
    }
    return false;
}

/* Even a C++ program need not have loaded the C++ runtime. */
static void demangle(char *name, size_t capacity)
{
    if (strncmp(name, "_Z", 2) != 0)
        return;
    char *(*demangle_symbol)(const char *, char *, size_t *, int *) = NULL;
    void *runtime = NULL;
    *(void **)&demangle_symbol = dlsym(RTLD_DEFAULT, "__cxa_demangle");
    if (!demangle_symbol && (runtime = dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_LOCAL)))
        *(void **)&demangle_symbol = dlsym(runtime, "__cxa_demangle");
    char *text = demangle_symbol ? demangle_symbol(name, NULL, NULL, NULL) : NULL;
    if (text)
        snprintf(name, capacity, "%s", text);
    free(text);
}

bool vram_find_function_name(const char *site, char *name, size_t capacity)
{
    const char *plus = strrchr(site, '+');
    char *module = plus ? strndup(site, (size_t)(plus - site)) : NULL;
    char *path = module ? realpath(module, NULL) : NULL;
    int fd = path && is_mapped(path) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    /* A return address may be the first byte of the next function. */
    bool found = fd >= 0 && read_name(fd, (uintptr_t)strtoull(plus + 1, NULL, 16) - 1, name, capacity);
    if (found)
        demangle(name, capacity);
    if (fd >= 0)
        close(fd);
    free(path);
    free(module);
    return found;
}
