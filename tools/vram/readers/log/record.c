#include "readers/log/record.h"

#include "base/compiler.h"
#include "event.h"

#define WORDS(literal) \
    { \
        literal, sizeof(literal) - 1 \
    }

enum value_form { DECIMAL, COUNT, DEVICE, MEGABYTES, SECONDS, POINTER, STREAM, TYPE, TEXT };

#define DEFINE_FIELD(name, key, form) {WORDS(key), form},
static const struct {
    struct span key;
    enum value_form form;
} fields[FIELD_COUNT] = {RECORD_FIELDS(DEFINE_FIELD)};

/* Fixed words, and the value that follows them. */
struct step {
    struct span words;
    enum field field;
};

/* clang-format off */
#define ON_DEVICE(words) {WORDS(words " on DeviceId = "), FIELD_DEVICE_ID}, {WORDS("; GPU Memory Free = "), FIELD_FREE_MB}
#define BLOCK(verb) {WORDS(verb " buffer"), FIELD_TYPE}, {WORDS(" DeviceData = "), FIELD_ADDRESS}, ON_DEVICE("")

static const struct form {
    enum record_kind kind;
    struct step steps[6];
} forms[] = {
    {RECORD_ALLOCATING, {{WORDS("Allocating Matrix"), FIELD_TYPE}, {WORDS(" (Rows = "), FIELD_ROWS},
                         {WORDS(", Cols = "), FIELD_COLS}, ON_DEVICE(") buffer")}},
    {RECORD_ALLOCATED, {{WORDS("Allocated DeviceData = "), FIELD_ADDRESS}}},
    {RECORD_FREED, {BLOCK("Freed")}},
    {RECORD_ALLOCATING, {{WORDS("Allocating array"), FIELD_TYPE}, {WORDS(" (NumElements = "), FIELD_COLS}, ON_DEVICE(")")}},
    {RECORD_LIVE, {BLOCK("Live")}},
    {RECORD_FAILED, {{WORDS("Failed DeviceId = "), FIELD_DEVICE_ID}}},
    {RECORD_MARK, {{WORDS("libvram mark; Name = "), FIELD_NAME}}},
    {RECORD_RESERVE, {{WORDS("libvram reserve; DeviceId = "), FIELD_DEVICE_ID}}},
    {RECORD_RELEASE, {{WORDS("libvram release; DeviceId = "), FIELD_DEVICE_ID}}},
    {RECORD_REGION, {{WORDS("libvram region; DeviceId = "), FIELD_DEVICE_ID}}},
    {RECORD_DEVICE, {{WORDS("libvram device; DeviceId = "), FIELD_DEVICE_ID}}},
    {RECORD_HEADER, {{WORDS("libvram log; Version = "), FIELD_VERSION}}},
    {RECORD_LEVEL, {{WORDS("libvram level; Level = "), FIELD_LEVEL}}},
    {RECORD_END, {{WORDS("libvram end; Run = "), FIELD_RUN}}},
    {RECORD_TRIM, {{WORDS("libvram trim; DeviceId = "), FIELD_DEVICE_ID}}},
    {RECORD_UNTRACKED, {{WORDS("libvram outside; DeviceId = "), FIELD_DEVICE_ID}, {WORDS("; Bytes = "), FIELD_BYTES}}},
    {RECORD_PEAK, {{WORDS("libvram peak; DeviceId = "), FIELD_DEVICE_ID}, {WORDS("; Bytes = "), FIELD_BYTES}}},
    {RECORD_PEAK_OWNER, {{WORDS("libvram peak_owner; DeviceId = "), FIELD_DEVICE_ID}, {WORDS("; Bytes = "), FIELD_BYTES}}},
    {RECORD_JOB, {{WORDS("libvram job; DeviceId = "), FIELD_DEVICE_ID}}},
    {RECORD_TAG, {{WORDS("libvram tag; DeviceData = "), FIELD_ADDRESS}}},
    {RECORD_MODULE, {{WORDS("libvram module; Path = "), FIELD_NAME}}},
    {RECORD_SYMBOL, {{WORDS("libvram symbol; Frame = "), FIELD_NAME}}},
};
/* clang-format on */

#define FIRST_LETTERS "AFLl"

struct parser {
    const char *at;
    bool is_unterminated;
    enum field last_field;
    struct record *record;
};

/* The first words must match, and where a type follows them, so must its bracket or, since a web page may have
 * swallowed the type, the next words: "Freed buffer<" or "Freed buffer DeviceData =". */
static const struct form *match_form(const char *text)
{
    for (size_t i = 0; i < VRAM_COUNT(forms); i++) {
        const struct form *form = &forms[i];
        const char *at = text;
        struct span words = form->steps[0].words;
        if (text[0] != words.text[0] || !skip_words(&at, words))
            continue;
        if (form->steps[0].field != FIELD_TYPE || *at == '<' || skip_words(&at, form->steps[1].words))
            return form;
    }
    return NULL;
}

/* "libvram KIND; Key", of any kind. */
static bool starts_library_record(const char *text)
{
    if (!skip_literal(&text, "libvram "))
        return false;
    text += strspn(text, "abcdefghijklmnopqrstuvwxyz_");
    return skip_pattern(&text, "; @");
}

const char *find_record_start(const char *text)
{
    for (const char *at = text; at && *at; at = strpbrk(at + 1, FIRST_LETTERS))
        if (match_form(at) || starts_library_record(at))
            return at;
    return NULL;
}

bool is_record_fragment(const char *text)
{
    static const char *const keys[] = {
        "DeviceData =", "GPU Memory Free =", "; DeviceId =", "; Cols =", "; Site =", "; Process =", NULL};
    return strchr(text, '=') && contains_any(text, keys);
}

static bool starts_form(const char *text, size_t length)
{
    for (const struct form *form = forms; form < forms + VRAM_COUNT(forms); form++)
        if (strncmp(form->steps[0].words.text, text, length) == 0)
            return true;
    return false;
}

bool may_start_record(const char *text)
{
    return starts_form(text, strlen(text));
}

/* A value never holds ";" or "=". Where a paste has lost the line ends, it stops before the next record. */
static struct span parse_text(const char **cursor)
{
    const char *start = *cursor;
    const char *end = start + strcspn(start, ";=");
    const char *space = *end == ';' ? memrchr(start, ' ', (size_t)(end - start)) : NULL;
    size_t name_length = strlen(" libvram");
    if (space && (size_t)(space - start) >= name_length && space[-1] == 'm' && match_form(space - name_length + 1))
        end = space - name_length;
    const char *next = *end == '=' ? find_record_start(start) : NULL;
    *cursor = next && next < end ? next : end;
    return trim_span(start, *cursor);
}

static bool parse_stream(const char **cursor, uint64_t *stream)
{
    *stream = LEGACY_STREAM;
    if (skip_literal(cursor, "legacy"))
        return true;
    *stream = PER_THREAD_STREAM;
    return skip_literal(cursor, "per-thread") || parse_hex(cursor, stream);
}

static bool parse_megabytes(const char **cursor, struct record *record)
{
    uint64_t *free_mb = &record->numbers[FIELD_FREE_MB];
    uint64_t *total_mb = &record->numbers[FIELD_TOTAL_MB];
    return parse_decimal(cursor, free_mb) && skip_words(cursor, (struct span)WORDS(" MB of ")) &&
           parse_decimal(cursor, total_mb) && skip_words(cursor, (struct span)WORDS(" MB")) &&
           (*free_mb | *total_mb) <= UINT64_MAX / VRAM_MIB;
}

static bool parse_value(const char **cursor, struct record *record, enum field field)
{
    uint64_t *number = &record->numbers[field];
    switch (fields[field].form) {
    case DECIMAL:
        return parse_decimal(cursor, number);
    case COUNT:
        return parse_count(cursor, number);
    case DEVICE:
        return parse_device(cursor, number);
    case MEGABYTES:
        return parse_megabytes(cursor, record);
    case SECONDS:
        return parse_seconds(cursor, number);
    case POINTER:
        return parse_pointer(cursor, number);
    case STREAM:
        return parse_stream(cursor, number);
    case TYPE:
        return parse_type(cursor, &record->texts[field]);
    case TEXT:
        break;
    }
    record->texts[field] = parse_text(cursor);
    return true;
}

/* At the end of an unterminated line, only a value of a fixed width or with a unit is known to be complete. */
static bool parse_field(struct parser *parser, enum field field)
{
    struct record *record = parser->record;
    const char *start = parser->at = skip_blanks(parser->at);
    if (has_field(record, field) || !parse_value(&parser->at, record, field))
        return false;
    enum value_form form = fields[field].form;
    if (parser->is_unterminated && !*parser->at && form != MEGABYTES &&
        !(form == POINTER && is_full_pointer(start, parser->at)))
        return false;
    record->present |= FIELD_BIT(field) | (field == FIELD_FREE_MB ? FIELD_BIT(FIELD_TOTAL_MB) : 0);
    parser->last_field = field;
    return true;
}

/* Keys come in much the same order as the table, so the search starts after the last one. */
static enum field find_field(struct span key, enum field last_field)
{
    size_t field = last_field;
    for (size_t i = 0; i < FIELD_COUNT; i++) {
        field = field + 1 < FIELD_COUNT ? field + 1 : 0;
        if (fields[field].key.length == key.length && memcmp(fields[field].key.text, key.text, key.length) == 0)
            return (enum field)field;
    }
    return FIELD_NONE;
}

static void parse_unknown_key(struct parser *parser, struct span key)
{
    struct record *record = parser->record;
    struct span value = parse_text(&parser->at);
    if (starts_with(key.text, "VRAM_") && record->setting_count < MAX_SETTING_COUNT &&
        (*parser->at || !parser->is_unterminated)) {
        record->settings[record->setting_count].variable = key;
        record->settings[record->setting_count++].value = value;
    }
}

/* The parser is at the ";". */
static bool parse_key_and_value(struct parser *parser)
{
    const char *start = parser->at + 1;
    parser->at = start + strcspn(start, ";=");
    struct span key = trim_span(start, parser->at);
    if (*parser->at != '=' || key.length == 0)
        return false;
    parser->at++;
    parser->record->has_keys = true;
    enum field field = find_field(key, parser->last_field);
    if (field != FIELD_NONE)
        return parse_field(parser, field);
    parse_unknown_key(parser, key);
    return true;
}

bool parse_record(const char *text, bool is_unterminated, struct record *record)
{
    const struct form *form = match_form(text);
    memset(record, 0, offsetof(struct record, numbers));
    record->kind = form ? form->kind : RECORD_UNKNOWN;
    record->end = text + (form ? 0 : strlen(text));
    record->is_truncated = is_unterminated;
    if (!form)
        return starts_library_record(text) && !starts_form(text, strcspn(text, ";") + 1);

    struct parser parser = {text, is_unterminated, FIELD_NONE, record};
    bool is_valid = true;
    for (const struct step *step = form->steps; is_valid && step->words.length; step++)
        is_valid = skip_words(&parser.at, step->words) && parse_field(&parser, step->field);
    bool has_fixed_part = is_valid;
    while (is_valid && *(parser.at = skip_blanks(parser.at)) == ';')
        is_valid = parse_key_and_value(&parser);
    record->end = parser.at;
    record->is_truncated = is_unterminated && !*parser.at;
    return (has_fixed_part && record->is_truncated) || (is_valid && (!*parser.at || match_form(parser.at)));
}

const char *get_text(const struct record *record, enum field field)
{
    return has_field(record, field) ? intern_unescaped(record->texts[field]) : NULL;
}
