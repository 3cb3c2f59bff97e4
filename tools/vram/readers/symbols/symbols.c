/* libdw searches a module's symbols and units one by one, which in PyTorch's libraries takes milliseconds for each
 * address. So each gets a sorted index when it is first needed. */
#include "readers/symbols/symbols.h"

#include "readers/input.h"
#include "readers/intern.h"
#include "readers/scan.h"
#include "util/table.h"

#include <dlfcn.h>
#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>
#include <zlib.h>

/* Of a function, or of a unit, which is one source file's debug information. */
struct code_range {
    uint64_t start;
    uint64_t end;
    uint64_t reach; /* the greatest end up to here, as ranges may overlap */
    uint64_t item;  /* the offset of its entry in the debug information, or its number in the symbol table */
};

struct range_index {
    struct code_range *ranges;
    size_t count;
    bool is_sorted;
};

struct unit {
    uint64_t offset;
    struct range_index functions;
    UT_hash_handle hh;
};

struct address {
    uint64_t offset;
    struct symbol_list found;
    UT_hash_handle hh;
};

struct module {
    struct binary binary; /* first, as that is what callers hold */
    const char *path;
    Dwfl *session;
    Dwfl_Module *handle; /* NULL if it is missing, or no ELF file */
    struct range_index symbol_table;
    struct range_index unit_ranges;
    struct unit *units;
    struct address *addresses;
    UT_hash_handle hh;
};

struct symbols {
    struct module *modules;
};

enum { MAX_SCOPE_DEPTH = 200 };

static void add_range(struct range_index *index, uint64_t start, uint64_t end, uint64_t item)
{
    if (start && start < end) /* the linker moves what it has dropped to 0 */
        APPEND(index->ranges, index->count, ((struct code_range){start, end, end, item}));
}

static void add_ranges_of(struct range_index *index, Dwarf_Die *entry)
{
    Dwarf_Addr base;
    Dwarf_Addr start;
    Dwarf_Addr end;
    for (ptrdiff_t at = 0; (at = dwarf_ranges(entry, at, &base, &start, &end)) > 0;)
        add_range(index, start, end, dwarf_dieoffset(entry));
}

/* Of aliases, the last wins: a symbol table has its global names after its local ones. */
static int compare_starts(const void *first, const void *second)
{
    const struct code_range *a = first;
    const struct code_range *b = second;
    return a->start != b->start ? (a->start > b->start ? 1 : -1) : (a->item > b->item) - (a->item < b->item);
}

static void sort_ranges(struct range_index *index)
{
    if (index->count)
        qsort(index->ranges, index->count, sizeof *index->ranges, compare_starts);
    for (size_t i = 1; i < index->count; i++)
        index->ranges[i].reach = vram_max(index->ranges[i].end, index->ranges[i - 1].reach);
    index->is_sorted = true;
}

static const struct code_range *find_range(const struct range_index *index, uint64_t address)
{
    size_t low = 0;
    for (size_t high = index->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (index->ranges[middle].start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    while (low-- > 0 && index->ranges[low].reach > address)
        if (index->ranges[low].end > address)
            return &index->ranges[low];
    return NULL;
}

static bool has_crc(int descriptor, GElf_Word expected_crc)
{
    unsigned char chunk[1 << 14];
    uLong crc = 0;
    off_t offset = 0;
    for (ssize_t length; (length = pread(descriptor, chunk, sizeof chunk, offset)) > 0; offset += length)
        crc = crc32(crc, chunk, (uInt)length);
    return crc == expected_crc;
}

/* By build id, or else by .gnu_debuglink in the directories that GDB searches. Unlike libdw's standard search, this one
 * never asks a debuginfod server. */
static int find_debug_file(Dwfl_Module *handle, void **data, const char *name, Dwarf_Addr base, const char *path,
                           const char *link, GElf_Word crc, char **debug_path)
{
    static const char *const directories[][2] = {{"", ""}, {"", ".debug/"}, {"/usr/lib/debug", ""}};
    int descriptor = dwfl_build_id_find_debuginfo(handle, data, name, base, path, link, crc, debug_path);
    const char *slash = path && link ? strrchr(path, '/') : NULL;
    for (size_t i = 0; descriptor < 0 && slash && i < VRAM_COUNT(directories); i++) {
        char *candidate =
            allocate_formatted("%s%.*s/%s%s", directories[i][0], (int)(slash - path), path, directories[i][1], link);
        descriptor = open(candidate, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
        if (descriptor >= 0 && has_crc(descriptor, crc)) {
            free(*debug_path);
            *debug_path = candidate;
            break;
        }
        if (descriptor >= 0)
            close(descriptor);
        descriptor = -1;
        free(candidate);
    }
    return descriptor;
}

static const Dwfl_Callbacks local_files = {
    .find_debuginfo = find_debug_file,
    .section_address = dwfl_offline_section_address,
};

static const char *format_build_id(Dwfl_Module *handle)
{
    enum { MAX_BUILD_ID_BYTES = 64 };
    const unsigned char *bytes;
    GElf_Addr address;
    int length = dwfl_module_build_id(handle, &bytes, &address);
    char text[2 * MAX_BUILD_ID_BYTES + 1];
    for (size_t i = 0; (int)i < length && i < MAX_BUILD_ID_BYTES; i++)
        snprintf(text + 2 * i, 3, "%02x", bytes[i]);
    return length > 0 ? intern_string(text) : NULL;
}

static void open_module(struct module *module)
{
    struct stat status;
    if (stat(module->path, &status) != 0 || !S_ISREG(status.st_mode) || !(module->session = dwfl_begin(&local_files)))
        return;
    module->handle = dwfl_report_elf(module->session, module->path, module->path, -1, 0, true);
    dwfl_report_end(module->session, NULL, NULL);
    if (module->handle)
        module->binary = (struct binary){format_build_id(module->handle), get_modified_us(&status)};
}

struct binary *find_binary(struct symbols *symbols, const char *path)
{
    struct module *module;
    HASH_FIND_PTR(symbols->modules, &path, module);
    if (!module) {
        module = allocate_zeroed(1, sizeof *module);
        module->path = path;
        HASH_ADD_PTR(symbols->modules, path, module);
        open_module(module);
    }
    return module->handle ? &module->binary : NULL;
}

/* The C++ runtime is loaded only if a name needs it, so the tool does not depend on it. */
static const char *demangle_name(const char *name)
{
    static char *(*demangle)(const char *name, char *buffer, size_t *length, int *status);
    static bool has_looked;
    if (!name)
        return NULL;
    if (starts_with(name, "_Z") && !has_looked) {
        has_looked = true;
        void *runtime = dlopen("libstdc++.so.6", RTLD_LAZY);
        *(void **)&demangle = runtime ? dlsym(runtime, "__cxa_demangle") : NULL;
    }
    int status;
    const char *plain = intern(name, strcspn(name, "@"));
    char *demangled = demangle && starts_with(name, "_Z") ? demangle(plain, NULL, NULL, &status) : NULL;
    return demangled ? intern_and_free(demangled) : plain;
}

static const char *function_name(Dwarf_Die *function)
{
    Dwarf_Attribute attribute;
    const char *name = dwarf_formstring(dwarf_attr_integrate(function, DW_AT_linkage_name, &attribute));
    return demangle_name(name ? name : dwarf_diename(function));
}

static struct symbol make_location(const char *file, uint64_t line)
{
    return (struct symbol){.file = file ? intern_string(file) : NULL, .line = line};
}

static struct symbol get_call_location(Dwarf_Die *unit, Dwarf_Die *inlined)
{
    Dwarf_Attribute attribute;
    Dwarf_Word file;
    Dwarf_Word line;
    Dwarf_Files *files;
    if (dwarf_formudata(dwarf_attr(inlined, DW_AT_call_file, &attribute), &file) != 0 ||
        dwarf_formudata(dwarf_attr(inlined, DW_AT_call_line, &attribute), &line) != 0 ||
        dwarf_getsrcfiles(unit, &files, NULL) != 0)
        return (struct symbol){0};
    return make_location(dwarf_filesrc(files, file, NULL, NULL), line);
}

/* Clang writes no table of units' ranges, which dwfl_module_addrdie needs, so every unit is asked. */
static bool find_unit(struct module *module, Dwarf *debug, Dwarf_Addr address, Dwarf_Die *unit)
{
    if (!module->unit_ranges.is_sorted) {
        for (Dwarf_CU *next = NULL; dwarf_get_units(debug, next, &next, NULL, NULL, unit, NULL) == 0;)
            add_ranges_of(&module->unit_ranges, unit);
        sort_ranges(&module->unit_ranges);
    }
    const struct code_range *range = find_range(&module->unit_ranges, address);
    return range && dwarf_offdie(debug, range->item, unit);
}

/* Inside namespaces, classes and other functions too. */
static void add_functions_in(struct range_index *index, Dwarf_Die *parent, int depth)
{
    Dwarf_Die child;
    for (int end = depth < MAX_SCOPE_DEPTH ? dwarf_child(parent, &child) : 1; !end;
         end = dwarf_siblingof(&child, &child)) {
        int tag = dwarf_tag(&child);
        if (tag == DW_TAG_subprogram)
            add_ranges_of(index, &child);
        if (tag != DW_TAG_inlined_subroutine && dwarf_haschildren(&child) > 0)
            add_functions_in(index, &child, depth + 1);
    }
}

static bool find_function(struct module *module, Dwarf *debug, Dwarf_Die *unit, Dwarf_Addr address, Dwarf_Die *function)
{
    uint64_t offset = dwarf_dieoffset(unit);
    struct unit *known;
    HASH_FIND(hh, module->units, &offset, sizeof offset, known);
    if (!known) {
        known = allocate_zeroed(1, sizeof *known);
        known->offset = offset;
        HASH_ADD(hh, module->units, offset, sizeof offset, known);
        add_functions_in(&known->functions, unit, 0);
        sort_ranges(&known->functions);
    }
    const struct code_range *range = find_range(&known->functions, address);
    return range && dwarf_offdie(debug, range->item, function);
}

/* Adds the inlined calls around the address, innermost first. `place` moves out with them, to each one's call. */
static void add_inlined(struct symbol_list *found, Dwarf_Die *unit, Dwarf_Die *scope, Dwarf_Addr address, int depth,
                        struct symbol *place)
{
    Dwarf_Die child;
    size_t before = found->count;
    for (int end = depth < MAX_SCOPE_DEPTH ? dwarf_child(scope, &child) : 1; !end && found->count == before;
         end = dwarf_siblingof(&child, &child)) {
        bool is_call = dwarf_tag(&child) == DW_TAG_inlined_subroutine && dwarf_haspc(&child, address) == 1;
        if (is_call || dwarf_tag(&child) == DW_TAG_lexical_block)
            add_inlined(found, unit, &child, address, depth + 1, place);
        if (is_call) {
            APPEND(found->symbols, found->count, ((struct symbol){function_name(&child), place->file, place->line}));
            *place = get_call_location(unit, &child);
        }
    }
}

static const char *name_in_symbol_table(struct module *module, uint64_t address)
{
    GElf_Sym symbol;
    GElf_Addr start;
    if (!module->symbol_table.is_sorted) {
        for (int i = 0, count = dwfl_module_getsymtab(module->handle); i < count; i++) {
            const char *name = dwfl_module_getsym_info(module->handle, i, &symbol, &start, NULL, NULL, NULL);
            int type = GELF_ST_TYPE(symbol.st_info);
            if (name && *name && symbol.st_shndx != SHN_UNDEF && type != STT_OBJECT && type != STT_TLS)
                add_range(&module->symbol_table, start, start + symbol.st_size, (uint64_t)i);
        }
        sort_ranges(&module->symbol_table);
    }
    const struct code_range *range = find_range(&module->symbol_table, address);
    return range ? dwfl_module_getsym_info(module->handle, (int)range->item, &symbol, &start, NULL, NULL, NULL) : NULL;
}

static struct symbol_list resolve_address(struct module *module, Dwarf_Addr address)
{
    struct symbol_list found = {0};
    struct symbol place = {0};
    Dwarf_Addr bias = 0;
    Dwarf *debug = dwfl_module_getdwarf(module->handle, &bias);
    Dwarf_Die unit;
    Dwarf_Die function;
    if (debug && find_unit(module, debug, address - bias, &unit)) {
        Dwarf_Line *line = dwarf_getsrc_die(&unit, address - bias);
        int number;
        if (line && dwarf_lineno(line, &number) == 0)
            place = make_location(dwarf_linesrc(line, NULL, NULL), (uint64_t)number);
        if (find_function(module, debug, &unit, address - bias, &function)) {
            add_inlined(&found, &unit, &function, address - bias, 0, &place);
            place.function = function_name(&function);
        }
    }
    if (!place.function)
        place.function = demangle_name(name_in_symbol_table(module, address));
    if (place.function || place.file)
        APPEND(found.symbols, found.count, place);
    return found;
}

struct symbol_list find_symbols_at(struct binary *binary, uint64_t return_offset)
{
    struct module *module = (struct module *)binary;
    struct address *address;
    HASH_FIND(hh, module->addresses, &return_offset, sizeof return_offset, address);
    if (!address) {
        address = allocate_zeroed(1, sizeof *address);
        address->offset = return_offset;
        HASH_ADD(hh, module->addresses, offset, sizeof address->offset, address);
        address->found = resolve_address(module, return_offset - 1); /* a return address lies after its call */
    }
    return address->found;
}

struct symbols *symbols_new(void)
{
    return allocate_zeroed(1, sizeof(struct symbols));
}

static void free_address(struct address *address)
{
    free(address->found.symbols);
    free(address);
}

static void free_unit(struct unit *unit)
{
    free(unit->functions.ranges);
    free(unit);
}

static void free_module(struct module *module)
{
    TABLE_CLEAR(module->addresses, free_address);
    TABLE_CLEAR(module->units, free_unit);
    free(module->symbol_table.ranges);
    free(module->unit_ranges.ranges);
    dwfl_end(module->session);
    free(module);
}

void symbols_free(struct symbols *symbols)
{
    TABLE_CLEAR(symbols->modules, free_module);
    free(symbols);
}
