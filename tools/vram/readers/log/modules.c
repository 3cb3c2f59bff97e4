#include "readers/log/modules.h"

#include "base/text.h"
#include "readers/bounds.h"
#include "readers/intern.h"
#include "util/table.h"

#include <inttypes.h>

struct logged_module {
    const char *path;
    const char *build_id;
    UT_hash_handle hh;
};

/* One file may hold runs of several builds, so a name is for a build: by its id, or else by the run that loaded it. */
struct frame_key {
    const char *frame;
    const char *build_id;
    uint64_t run_id;
};

struct named_frame {
    struct frame_key key;
    struct symbol_list names;
    bool is_from_log; /* and then the list is its own */
    UT_hash_handle hh;
};

struct logged_names {
    struct named_frame *frames;
    struct named_frame *open;  /* the next symbol line may add to it */
    const char **other_builds; /* the paths that have had a warning */
    size_t other_build_count;
};

static struct logged_module *find_module(const struct modules *modules, const char *path)
{
    struct logged_module *module;
    HASH_FIND_PTR(modules->table, &path, module);
    return module;
}

bool read_module(struct modules *modules, const struct record *record)
{
    const char *path = get_text(record, FIELD_NAME);
    struct logged_module *module = find_module(modules, path);
    bool replaces = module && module->build_id != get_text(record, FIELD_BUILD_ID);
    if (!module) {
        module = allocate_zeroed(1, sizeof *module);
        module->path = path;
        HASH_ADD_PTR(modules->table, path, module);
    }
    module->build_id = get_text(record, FIELD_BUILD_ID);
    return replaces;
}

void modules_clear(struct modules *modules)
{
    TABLE_CLEAR(modules->table, free);
}

static struct named_frame *get_named_frame(struct input *input, struct frame_key key, bool *is_new)
{
    if (!input->names)
        input->names = allocate_zeroed(1, sizeof *input->names);
    struct named_frame *entry;
    HASH_FIND(hh, input->names->frames, &key, sizeof key, entry);
    *is_new = !entry;
    if (!entry) {
        entry = allocate_zeroed(1, sizeof *entry);
        entry->key = key;
        HASH_ADD(hh, input->names->frames, key, sizeof key, entry);
    }
    return entry;
}

static void read_symbol(struct input *input, const struct record *record)
{
    struct frame_key key = {get_text(record, FIELD_NAME), get_text(record, FIELD_BUILD_ID),
                            get_number(record, FIELD_RUN)};
    struct symbol symbol = {get_text(record, FIELD_FUNCTION),
                            has_field(record, FIELD_LINE) ? get_text(record, FIELD_FILE) : NULL,
                            get_number(record, FIELD_LINE)};
    if (!symbol.function && !symbol.file)
        return;
    bool is_new;
    struct named_frame *entry = get_named_frame(input, key, &is_new);
    if (entry->names.count == 0) {
        entry->is_from_log = true;
        input->names->open = entry;
    }
    /* Where two resolved logs were joined, the second repeats names of the first. */
    if (entry != input->names->open)
        input->names->open = NULL;
    else if (entry->names.count < FRAME_LIMIT)
        APPEND(entry->names.symbols, entry->names.count, symbol);
}

bool read_symbol_line(struct input *input, const char *text)
{
    struct record record;
    if (!starts_with(text, "libvram symbol; ") || !parse_record(text, false, &record) || *record.end)
        return false;
    read_symbol(input, &record);
    return true;
}

const char *parse_module_path(const char *frame, uint64_t *offset)
{
    const char *plus = strrchr(frame, '+');
    const char *at = plus ? plus + 1 : "";
    uint64_t ignored;
    bool has_offset = starts_with(at, "0x") && parse_hex(&at, offset ? offset : &ignored) && !*at;
    return has_offset ? intern(frame, (size_t)(plus - frame)) : NULL;
}

static void note_other_build(struct input *input, const char *path)
{
    struct logged_names *names = input->names;
    for (size_t i = 0; i < names->other_build_count; i++)
        if (names->other_builds[i] == path)
            return;
    APPEND(names->other_builds, names->other_build_count, path);
    add_warning(input,
                "%s is another build than the one that ran, so its frames stay offsets. Put that one back, and "
                "keep its names with: vram resolve LOG",
                vram_escape_string(path).text);
}

/* With no id to go by, a file that has changed since the run began may be another build. A log with a PidStart lists
 * every module, so there the line has been lost. */
static bool is_build_that_ran(const struct binary *binary, const struct logged_module *module,
                              const struct input *input, const struct process *process)
{
    if (module && (module->build_id || binary->build_id))
        return module->build_id == binary->build_id;
    if (!module && process->pid_start != UNKNOWN)
        return false;
    return binary->modified_us <= (process->start_us != UNKNOWN ? process->start_us : input->modified_us);
}

struct symbol_list find_symbols(const struct modules *modules, struct input *input, const struct process *process,
                                const char *frame)
{
    uint64_t offset;
    const char *path = parse_module_path(frame, &offset);
    if (!path || offset == 0)
        return (struct symbol_list){0};
    const struct logged_module *module = find_module(modules, path);
    const char *build_id = module ? module->build_id : NULL;
    bool is_new;
    struct named_frame *entry =
        get_named_frame(input, (struct frame_key){frame, build_id, build_id ? UNKNOWN : process->run_id}, &is_new);
    input->names->open = NULL;
    struct binary *binary = is_new ? find_binary(input->session->symbols, path) : NULL;
    if (binary && is_build_that_ran(binary, module, input, process))
        entry->names = find_symbols_at(binary, offset);
    else if (binary && module)
        note_other_build(input, path);
    return entry->names;
}

static void add_field(struct buffer *lines, const char *start, const char *value)
{
    if (!value)
        return;
    size_t capacity = strlen(start) + strlen("\\xFF") * strlen(value) + 1;
    struct vram_text text = vram_text_init(allocate_zeroed(capacity, 1), capacity);
    vram_text_append(&text, "%s", start);
    vram_text_append_escaped(&text, value);
    buffer_append(lines, text.data, text.length);
    free(text.data);
}

static void add_number(struct buffer *lines, char *field)
{
    buffer_append(lines, field, strlen(field));
    free(field);
}

/* The build comes last, so that a line that is cut short fits none. */
static void add_symbol_line(struct buffer *lines, const struct frame_key *key, const struct symbol *symbol)
{
    add_field(lines, "libvram symbol; Frame = ", key->frame);
    add_field(lines, "; Function = ", symbol->function);
    add_field(lines, "; File = ", symbol->file);
    if (symbol->file)
        add_number(lines, allocate_formatted("; Line = %" PRIu64, symbol->line));
    add_field(lines, "; BuildId = ", key->build_id);
    if (key->run_id != UNKNOWN)
        add_number(lines, allocate_formatted("; Run = %016" PRIX64, key->run_id));
    buffer_append(lines, "\n", 1);
}

struct frame_counts write_symbol_lines(const struct input *input, struct buffer *lines)
{
    struct frame_counts counts = {0};
    for (const struct named_frame *entry = input->names ? input->names->frames : NULL; entry; entry = entry->hh.next) {
        counts.named_by_log += entry->is_from_log;
        counts.named_by_binary += !entry->is_from_log && entry->names.count;
        counts.unnamed += entry->names.count == 0;
        for (size_t i = 0; !entry->is_from_log && i < entry->names.count; i++)
            add_symbol_line(lines, &entry->key, &entry->names.symbols[i]);
    }
    return counts;
}

static void free_entry(struct named_frame *entry)
{
    if (entry->is_from_log)
        free(entry->names.symbols);
    free(entry);
}

void free_symbol_lines(struct input *input)
{
    if (!input->names)
        return;
    TABLE_CLEAR(input->names->frames, free_entry);
    free(input->names->other_builds);
    free(input->names);
    input->names = NULL;
}
