#include "trace/module.h"

#include "base/text.h"
#include "trace/owner.h"

#include <errno.h>
#include <limits.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

enum { BUILD_ID_MAX = 64 };

/* One for each loaded segment that has been looked up. */
struct cached_module {
    struct vram_module module;
    struct dl_phdr_info info;
    uintptr_t start;
    uintptr_t end;
    bool is_registered;
    struct cached_module *next;
    char paths[];
};

static struct cached_module *cache;
static uint64_t unload_count;
static _Atomic(struct vram_module_line *) first_line;

static const struct vram_module unknown_module = {.path = "?", .escaped_path = "?"};
static char scratch[2 * VRAM_ESCAPED_MAX]; /* too large for a small thread stack */

/* ---- Lookup ---- */

static int read_unload_count(struct dl_phdr_info *info, size_t size, void *count)
{
    (void)size;
    *(uint64_t *)count = info->dlpi_subs;
    return 1;
}

uint64_t vram_module_count_unloads(void)
{
    uint64_t previous_count = unload_count;
    dl_iterate_phdr(read_unload_count, &unload_count);
    while (cache && unload_count != previous_count) {
        struct cached_module *next = cache->next;
        free(cache);
        cache = next;
    }
    return unload_count;
}

static const ElfW(Phdr) * find_segment(const struct dl_phdr_info *info, uintptr_t address)
{
    for (int i = 0; i < info->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &info->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD && address - info->dlpi_addr - segment->p_vaddr < segment->p_memsz)
            return segment;
    }
    return NULL;
}

struct search {
    uintptr_t address;
    bool is_past_loader;
    struct dl_phdr_info found;
};

/* The loader lists itself among the modules that came with the program, and appends what dlopen adds. */
static int match_module(struct dl_phdr_info *info, size_t size, void *context)
{
    (void)size;
    struct search *search = context;
    if (find_segment(info, search->address)) {
        search->found = *info;
        return 1;
    }
    uintptr_t loader_base = getauxval(AT_BASE);
    search->is_past_loader |= !loader_base || info->dlpi_addr == loader_base;
    return 0;
}

/* The loader has no name for the main program, and keeps a relative name as it was given. */
static const char *get_absolute_path(const char *name)
{
    static char path[PATH_MAX];
    if (*name == '/')
        return name;
    if (realpath(*name ? name : "/proc/self/exe", path))
        return path;
    return *name ? name : program_invocation_name;
}

static struct cached_module *add_to_cache(const struct search *search)
{
    const char *path = get_absolute_path(search->found.dlpi_name);
    size_t path_bytes = strlen(path) + 1;
    struct vram_text escaped = vram_text_init(scratch, PATH_MAX);
    vram_text_append_escaped(&escaped, path);
    struct cached_module *entry = malloc(sizeof *entry + path_bytes + escaped.length + 1);
    if (!entry)
        return NULL;
    const ElfW(Phdr) *segment = find_segment(&search->found, search->address);
    uintptr_t start = search->found.dlpi_addr + segment->p_vaddr;
    *entry = (struct cached_module){
        .module = {.load_bias = search->found.dlpi_addr, .permanent = !search->is_past_loader},
        .info = search->found,
        .start = start,
        .end = start + segment->p_memsz,
        .next = cache,
    };
    entry->module.path = memcpy(entry->paths, path, path_bytes);
    entry->module.escaped_path = memcpy(entry->paths + path_bytes, escaped.data, escaped.length + 1);
    return cache = entry;
}

/* It reads no program header of a cached module, which another thread may be unloading. */
static struct cached_module *find_module(const void *address)
{
    for (struct cached_module *entry = cache; entry; entry = entry->next) {
        if ((uintptr_t)address >= entry->start && (uintptr_t)address < entry->end)
            return entry;
    }
    struct search search = {.address = (uintptr_t)address};
    return dl_iterate_phdr(match_module, &search) ? add_to_cache(&search) : NULL;
}

const struct vram_module *vram_module_find(const void *address)
{
    const struct cached_module *entry = find_module(address);
    return entry ? &entry->module : &unknown_module;
}

/* ---- Module lines ---- */

static bool append_build_id_note(struct vram_text *text, const unsigned char *notes, size_t bytes, size_t alignment)
{
    for (size_t at = 0; at + sizeof(ElfW(Nhdr)) <= bytes;) {
        ElfW(Nhdr) note;
        memcpy(&note, notes + at, sizeof note);
        size_t name = at + sizeof note;
        size_t id = vram_round_up(name + note.n_namesz, alignment);
        at = vram_round_up(id + note.n_descsz, alignment);
        if (id + note.n_descsz > bytes || note.n_type != NT_GNU_BUILD_ID || note.n_namesz != sizeof ELF_NOTE_GNU ||
            note.n_descsz > BUILD_ID_MAX || memcmp(notes + name, ELF_NOTE_GNU, sizeof ELF_NOTE_GNU) != 0)
            continue;
        for (size_t i = 0; i < note.n_descsz; i++)
            vram_text_append(text, "%s%02x", i ? "" : "; BuildId = ", notes[id + i]);
        return true;
    }
    return false;
}

/* From memory, since the file may have been rebuilt already. */
static void append_build_id(struct vram_text *text, const struct dl_phdr_info *module)
{
    for (int i = 0; i < module->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &module->dlpi_phdr[i];
        const unsigned char *notes = (const unsigned char *)(module->dlpi_addr + segment->p_vaddr);
        if (segment->p_type == PT_NOTE &&
            append_build_id_note(text, notes, segment->p_memsz, vram_max(segment->p_align, 4)))
            return;
    }
}

/* Adds nothing if the latest line for that path is the same. Returns false if the host is out of memory. */
static bool add_line(const struct cached_module *entry)
{
    struct vram_text text = vram_text_init(scratch, sizeof scratch);
    vram_text_append(&text, "libvram module; Path = %s", entry->module.escaped_path);
    size_t path_end = text.length;
    append_build_id(&text, &entry->info);
    vram_text_append(&text, "\n");

    bool is_duplicate = false;
    _Atomic(struct vram_module_line *) *link = &first_line;
    for (struct vram_module_line *line; (line = *link); link = &line->next) {
        if (strncmp(line->text, text.data, path_end) == 0 && strchr(";\n", line->text[path_end]))
            is_duplicate = strcmp(line->text, text.data) == 0;
    }
    struct vram_module_line *line = is_duplicate ? NULL : calloc(1, sizeof *line + text.length + 1);
    if (!line)
        return is_duplicate;
    line->length = text.length;
    memcpy(line->text, text.data, text.length);
    *link = line;
    return true;
}

const struct vram_module *vram_module_register(const void *address)
{
    struct cached_module *entry = find_module(address);
    if (!entry)
        return &unknown_module;
    if (!entry->is_registered)
        entry->is_registered = add_line(entry);
    return &entry->module;
}

const struct vram_module_line *vram_module_get_next_line(const struct vram_module_line *previous)
{
    return atomic_load_explicit(previous ? &previous->next : &first_line, memory_order_acquire);
}
