/* The CSV of RMM's logging adaptor: [Thread,]Time,Action,Pointer,Size,Stream. */
#include "base/text.h"
#include "readers/bounds.h"
#include "readers/cells.h"
#include "readers/intern.h"
#include "readers/lines/format.h"
#include "util/memory.h"

#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

enum column { THREAD, TIME, ACTION, POINTER, SIZE, STREAM, COLUMN_COUNT };
enum { ABSENT = 2 * CELL_LIMIT };

/* Columns are counted from the action's, so that whatever stands before a row does not shift them. */
struct layout {
    int offsets[COLUMN_COUNT];
    int last_offset;
};

static const struct layout default_layout = {{-2, -1, 0, 1, 2, 3}, 3};

struct row {
    struct cells cells;
    int action_cell;
    enum event_kind kind;
    char delimiter;
};

struct rmm {
    struct input *input;
    int rank;
    struct layout layout;
    uint64_t header_line; /* the latest, or 0 */
    struct process *process;
    uint64_t clock_us; /* the latest time of day, and the same as time since the first */
    int64_t elapsed_us;
    uint64_t thread; /* of the latest row */
    bool is_out_of_order;
};

static const char delimiters[] = ",;\t| ";

static const char *const column_names[COLUMN_COUNT] = {"Thread", "Time", "Action", "Pointer", "Size", "Stream"};

/* How many of RMM's columns are named. */
static int find_columns(const struct cells *cells, int indexes[COLUMN_COUNT])
{
    int count = 0;
    for (int column = 0; column < COLUMN_COUNT; column++) {
        indexes[column] = ABSENT;
        for (int i = cells->count - 1; i >= 0; i--)
            if (span_equals(cells->values[i], column_names[column]))
                indexes[column] = i;
        count += indexes[column] != ABSENT;
    }
    return count;
}

/* `missing` is set to a column that is needed and not there, or to NULL. */
static bool parse_header(const char *text, struct layout *layout, const char **missing)
{
    bool is_likely = strcasestr(text, "Pointer") || strcasestr(text, "Action");
    for (const char *delimiter = delimiters; is_likely && *delimiter; delimiter++) {
        struct cells cells;
        split_cells(text, *delimiter, &cells);
        int indexes[COLUMN_COUNT];
        int count = find_columns(&cells, indexes);
        *missing = NULL;
        for (int column = ACTION; column <= SIZE; column++)
            *missing = indexes[column] == ABSENT ? column_names[column] : *missing;
        if (*missing && (count < COLUMN_COUNT - 2 || *delimiter == ' ' || indexes[STREAM] == ABSENT))
            continue;
        for (int column = 0; column < COLUMN_COUNT; column++)
            layout->offsets[column] = indexes[column] - indexes[ACTION];
        layout->last_offset = cells.count - 1 - indexes[ACTION];
        return true;
    }
    return false;
}

/* Some versions of RMM say "deallocate". */
static bool is_free(struct span cell)
{
    return span_equals(cell, "free") || span_equals(cell, "deallocate");
}

static bool find_action(struct row *row)
{
    struct cells *cells = &row->cells;
    for (int i = 0; i < cells->count; i++) {
        struct span *cell = &cells->values[i];
        row->action_cell = i;
        row->kind = span_equals(*cell, "allocate") ? EVENT_ALLOCATE : is_free(*cell) ? EVENT_FREE : EVENT_FAILURE;
        if (row->kind == EVENT_ALLOCATE && i + 1 < cells->count && span_equals(cell[1], "failure")) {
            row->kind = EVENT_FAILURE;
            memmove(cell, cell + 1, (size_t)(--cells->count - i) * sizeof *cell);
            return true;
        }
        if (row->kind != EVENT_FAILURE || span_equals(*cell, "allocate failure"))
            return cells->count > 1;
    }
    return false;
}

/* Words with spaces between them are a row only if a pointer is among them: "7 09:30:00.1 free 0x7f00 8 0". */
static bool parse_row(const char *text, struct row *row)
{
    for (const char *delimiter = delimiters; *delimiter; delimiter++) {
        if (!strchr(text, *delimiter) || (*delimiter == ' ' && !strstr(text, " 0x") && !strstr(text, " (nil)")))
            continue;
        split_cells(text, *delimiter, &row->cells);
        row->delimiter = *delimiter;
        if (find_action(row))
            return true;
    }
    return false;
}

static int get_cell_index(const struct row *row, const struct layout *layout, enum column column)
{
    return row->action_cell + layout->offsets[column];
}

static struct span get_cell(const struct row *row, const struct layout *layout, enum column column)
{
    int index = get_cell_index(row, layout, column);
    return index >= 0 && index < row->cells.count ? row->cells.values[index] : (struct span){"", 0};
}

static bool parse_pointer_cell(struct span cell, uint64_t *pointer)
{
    const char *at = cell.text;
    *pointer = 0;
    if (span_equals(cell, "(nil)") || span_equals(cell, "0"))
        return true;
    return cell.length > 2 && (at[1] | 0x20) == 'x' && parse_hex(&at, pointer) && at == cell.text + cell.length;
}

static bool recognizes(const char *text)
{
    struct layout layout;
    struct row row;
    uint64_t number;
    uint64_t period_us;
    const char *missing;
    return parse_header(text, &layout, &missing) ||
           (parse_row(text, &row) && parse_pointer_cell(get_cell(&row, &default_layout, POINTER), &number) &&
            parse_cell_time(get_cell(&row, &default_layout, TIME), &number, &period_us) &&
            parse_cell_integer(get_cell(&row, &default_layout, SIZE), row.delimiter, &number) != CELL_NO_NUMBER);
}

/* RMM's Python side names a file NAME.devN.EXT. */
static int parse_device_in_path(const char *path)
{
    const char *slash = strrchr(path, '/');
    const char *at = strstr(slash ? slash : path, ".dev");
    uint64_t device;
    return at && skip_literal(&at, ".dev") && parse_decimal(&at, &device) && device < DEVICE_LIMIT ? (int)device : 0;
}

/* The clock has no date, and threads may log slightly out of order: the shorter way round is the one it went. */
static uint64_t advance_clock(struct rmm *rmm, struct span cell)
{
    uint64_t clock_us;
    uint64_t period_us;
    if (!parse_cell_time(cell, &clock_us, &period_us))
        return UNKNOWN;
    clock_us %= period_us;
    if (rmm->clock_us != UNKNOWN) {
        uint64_t forward_us = (clock_us + period_us - rmm->clock_us % period_us) % period_us;
        bool went_back = period_us - forward_us < period_us / 60;
        rmm->elapsed_us += (int64_t)forward_us - (went_back ? (int64_t)period_us : 0);
    }
    rmm->clock_us = clock_us;
    return rmm->elapsed_us > 0 ? (uint64_t)rmm->elapsed_us : 0;
}

static uint64_t parse_thread(struct span cell)
{
    uint64_t thread;
    return parse_cell_integer(cell, ',', &thread) == CELL_NO_NUMBER ? UNKNOWN : thread;
}

static uint64_t parse_stream(struct span cell)
{
    uint64_t stream;
    if (!parse_pointer_cell(cell, &stream) && parse_cell_integer(cell, ',', &stream) == CELL_NO_NUMBER)
        stream = 0;
    return stream ? stream : LEGACY_STREAM;
}

/* Only different threads can overtake each other, and only by a little. "7,09:30:05,..." before "7,09:30:01,..." was
 * sorted. */
static void check_order(struct rmm *rmm, const struct event *event, int64_t step_us)
{
    enum { MAX_REORDERING_US = 1000000 };
    bool is_same_thread = event->thread != UNKNOWN && event->thread == rmm->thread;
    rmm->thread = event->thread;
    if (rmm->is_out_of_order || step_us >= (is_same_thread ? 0 : -MAX_REORDERING_US))
        return;
    rmm->is_out_of_order = true;
    add_malformed_line(
        rmm->input, event->line,
        "is earlier than the row before it. If a spreadsheet has sorted the rows, the figures are wrong: use "
        "the file as RMM wrote it",
        NULL);
}

static void emit_row(struct rmm *rmm, const struct row *row, struct event *event)
{
    if (!rmm->process) {
        rmm->process = add_process(rmm->input, FORMAT_RMM, rmm->rank);
        rmm->process->complete = true;
        rmm->process->starts_mid_run = rmm->header_line == 0;
        rmm->clock_us = UNKNOWN;
        rmm->elapsed_us = 0;
    }
    event->process = rmm->process;
    event->device = parse_device_in_path(rmm->input->path);
    int64_t before_us = rmm->elapsed_us;
    event->time_us = advance_clock(rmm, get_cell(row, &rmm->layout, TIME));
    event->thread = parse_thread(get_cell(row, &rmm->layout, THREAD));
    event->stream = parse_stream(get_cell(row, &rmm->layout, STREAM));
    event->async = true;
    check_order(rmm, event, rmm->elapsed_us - before_us);
    emit_event(rmm->input, event);
}

/* A row that stops at its size or its pointer may have lost digits: "7,09:30:00.1,allocate,0x7f00,40". */
static bool is_incomplete_row(const struct rmm *rmm, const struct row *row, const struct line *line)
{
    int last = row->cells.count - 1;
    bool expects_more = line->is_unterminated ||
                        (rmm->layout.offsets[STREAM] < CELL_LIMIT && get_cell_index(row, &rmm->layout, STREAM) > last);
    return expects_more &&
           (get_cell_index(row, &rmm->layout, SIZE) >= last || get_cell_index(row, &rmm->layout, POINTER) >= last);
}

/* A size with unquoted commas has them, and so has a paste that lost its line ends. */
static bool has_extra_cells(const struct row *row, const struct layout *layout)
{
    for (int i = row->action_cell + layout->last_offset + 1; i < row->cells.count; i++)
        if (row->cells.values[i].length)
            return true;
    return false;
}

static void read_row(struct rmm *rmm, const struct row *row, const struct line *line)
{
    struct event event = make_event(row->kind, NULL, line->number);
    struct span size = get_cell(row, &rmm->layout, SIZE);
    enum cell_number form = parse_cell_integer(size, row->delimiter, &event.bytes);
    bool has_pointer = parse_pointer_cell(get_cell(row, &rmm->layout, POINTER), &event.address);
    if (is_incomplete_row(rmm, row, line)) {
        skip_malformed_line(rmm->input, line, "is incomplete");
    } else if (has_extra_cells(row, &rmm->layout)) {
        add_malformed_line(rmm->input, line->number, "has more cells than the header", line->text);
    } else if (form == CELL_ROUNDED) {
        reject_input(rmm->input,
                     "line %" PRIu64
                     " gives its size as %s: a spreadsheet has rounded it. Use the file as RMM wrote it, or "
                     "format the Size column as a number before saving.",
                     line->number, vram_escape_string(intern(size.text, size.length)).text);
    } else if (form == CELL_AMBIGUOUS) {
        reject_input(rmm->input,
                     "line %" PRIu64 " gives its size as %s, where the zeros could be thousands or decimals. Use the "
                     "file as RMM wrote it, or format the Size column with no separators before saving.",
                     line->number, vram_escape_string(intern(size.text, size.length)).text);
    } else if (form == CELL_NO_NUMBER || (row->kind != EVENT_FAILURE && event.bytes > BLOCK_LIMIT_BYTES)) {
        skip_malformed_line(rmm->input, line, "has no usable size");
    } else if (row->kind == EVENT_FAILURE) {
        struct failure failure = make_failure("unknown");
        event.failure = &failure;
        event.address = UNKNOWN;
        emit_row(rmm, row, &event);
    } else if (!has_pointer || (event.address == 0 && event.bytes != 0)) {
        skip_malformed_line(rmm->input, line, "has no usable pointer");
    } else if (event.address != 0) {
        emit_row(rmm, row, &event);
    }
}

static void read_header(struct rmm *rmm, const struct line *line, const char *missing)
{
    if (missing)
        reject_input(rmm->input, "line %" PRIu64 " is the header of RMM's CSV, but has no %s column.", line->number,
                     missing);
    if (rmm->header_line && !rmm->process)
        reject_input(rmm->input,
                     "lines %" PRIu64 " and %" PRIu64
                     " are headers with no row between them, so two processes may have "
                     "written here at once. Give each a file of its own.",
                     rmm->header_line, line->number);
    rmm->header_line = line->number;
    rmm->input->recognized = true;
    rmm->process = NULL;
}

/* "7,09:30:00.1,f#ee,0x7f00,1000,0", or the start of a row: "7,09:30:0" */
static bool is_row_fragment(const struct rmm *rmm, const struct line *line)
{
    for (const char *at = line->text; (at = strpbrk(at, ",;\t")); at++)
        if (strncasecmp(at + 1 + (at[1] == '"'), "0x", 2) == 0 || starts_with(at + 1, "(nil)"))
            return true;
    const char *end = line->text + strspn(line->text, "0123456789");
    return end > line->text && (line->is_unterminated ||
                                (rmm->process && *end && strchr(",;:", *end) && is_digit(end[1]) && !strchr(end, ' ')));
}

static void read_line(void *reader, const struct line *line)
{
    struct rmm *rmm = reader;
    struct row row;
    const char *missing;
    if (parse_row(line->text, &row))
        read_row(rmm, &row, line);
    else if (parse_header(line->text, &rmm->layout, &missing))
        read_header(rmm, line, missing);
    else if (is_row_fragment(rmm, line))
        skip_malformed_line(rmm->input, line, "has no known action, or is only a part of a row");
}

static bool starts_run(const char *text)
{
    struct layout layout;
    const char *missing;
    return parse_header(text, &layout, &missing);
}

static const char *skip_backwards(const char *text, const char *at, const char *characters)
{
    while (at > text && strchr(characters, at[-1]))
        at--;
    return at;
}

/* Only a row as RMM wrote it can be told from a line prefix: in "my note,7,09:30:00.1,free,..." the words are a cell.
 */
static const char *find_event(const char *text)
{
    const char *start = strstr(text, "Time,Action,");
    if (start && ends_with_word((struct span){text, (size_t)(start - text)}, "Thread,"))
        start -= strlen("Thread,");
    static const char *const actions[] = {",allocate", ",free,", ",deallocate,"};
    for (size_t i = 0; !start && i < VRAM_COUNT(actions); i++) {
        const char *action = strstr(text, actions[i]);
        start = action ? skip_backwards(text, action, "0123456789:.") : NULL;
        if (start && !memchr(start, ':', (size_t)(action - start)))
            return text;
        if (start && start > text && start[-1] == ',')
            start = skip_backwards(text, start - 1, "0123456789");
        else if (start)
            start += strspn(start, ":.");
    }
    struct span prefix = trim_span(text, start ? start : text);
    bool is_cell = memchr(prefix.text, ',', prefix.length) && !strchr(":|])", prefix.text[prefix.length - 1]);
    return is_cell ? text : start;
}

static void *create_reader(struct input *input, int rank)
{
    struct rmm *rmm = allocate_zeroed(1, sizeof *rmm);
    *rmm = (struct rmm){.input = input, .rank = rank, .layout = default_layout};
    return rmm;
}

static void destroy_reader(void *reader)
{
    struct rmm *rmm = reader;
    if (rmm->process)
        rmm->process->complete = !rmm->input->cut;
    free(rmm);
}

const struct text_format rmm_format = {
    "RMM's CSV", recognizes, find_event, starts_run, create_reader, read_line, destroy_reader, NULL,
};
