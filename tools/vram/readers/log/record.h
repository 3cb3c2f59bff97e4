/* The grammar of the line log, libvram's and CNTK's: finds a record in a line and parses it. It keeps no state.
 * A new key needs a row in RECORD_FIELDS; a new kind of line, a record_kind and a row in `forms`. */
#pragma once

#include "readers/log/values.h"

enum record_kind {
    RECORD_ALLOCATING,
    RECORD_ALLOCATED,
    RECORD_FREED,
    RECORD_LIVE,
    RECORD_FAILED,
    RECORD_HEADER,
    RECORD_DEVICE,
    RECORD_MARK,
    RECORD_RESERVE,
    RECORD_RELEASE,
    RECORD_REGION,
    RECORD_LEVEL,
    RECORD_END,
    RECORD_TRIM,
    RECORD_UNTRACKED,
    RECORD_PEAK,
    RECORD_PEAK_OWNER,
    RECORD_JOB,
    RECORD_TAG,
    RECORD_MODULE,
    RECORD_SYMBOL,
    RECORD_UNKNOWN,
};

/* Each field's name, key and value form. Those that most lines have come first, in the order of the lines. */
#define RECORD_FIELDS(X) \
    X(ADDRESS, "Region", POINTER) \
    X(DEVICE_ID, "DeviceId", DEVICE) /* see get_device */ \
    X(FREE_MB, "GPU Memory Free", MEGABYTES) \
    X(ROWS, "Rows", COUNT) \
    X(COLS, "Cols", COUNT) \
    X(BYTES, "Bytes", DECIMAL) \
    X(TIME, "Time", SECONDS) /* in microseconds */ \
    X(THREAD, "Thread", DECIMAL) \
    X(LIVE, "Live", DECIMAL) \
    X(RESERVED, "Reserved", DECIMAL) \
    X(STREAM, "Stream", STREAM) \
    X(TAG, "Tag", TEXT) \
    X(SITE, "Site", TEXT) \
    X(STACK, "Stack", TEXT) \
    X(PROCESS, "Process", POINTER) /* for lines/streams.c */ \
    X(BLOCKS, "Blocks", DECIMAL) \
    X(KIND, "Kind", TEXT) \
    X(ALIGN, "Align", DECIMAL) \
    X(NO_WAIT, "NoWait", DECIMAL) \
    X(WAIT, "Wait", DECIMAL) \
    X(NAME, "Name", TEXT) /* also a module's Path and a symbol's Frame */ \
    X(CAUSE, "Cause", TEXT) \
    X(USED, "Used", DECIMAL) \
    X(NEEDED, "Needed", DECIMAL) \
    X(LARGEST_HOLE, "LargestHole", DECIMAL) \
    X(OUTSIDE, "Outside", DECIMAL) \
    X(QUIET, "Quiet", DECIMAL) \
    X(VERSION, "Version", DECIMAL) \
    X(RUN, "Run", POINTER) \
    X(PID, "Pid", DECIMAL) \
    X(HOST, "Host", TEXT) \
    X(START, "Start", TEXT) \
    X(LEVEL, "Level", DECIMAL) \
    X(PROGRAM, "Program", TEXT) \
    X(RANK, "Rank", DECIMAL) \
    X(RANKS, "Ranks", DECIMAL) \
    X(JOB, "Job", DECIMAL) \
    X(BUFFERED, "Buffered", DECIMAL) \
    X(PART, "Part", DECIMAL) \
    X(DUMP, "Dump", DECIMAL) \
    X(SUMMED, "Summed", DECIMAL) \
    X(UUID, "UUID", TEXT) \
    X(CARD, "Card", DECIMAL) \
    X(LIMIT, "Limit", DECIMAL) \
    X(GROWTH, "Growth", TEXT) \
    X(PARTITION, "Partition", TEXT) \
    X(LAUNCH, "Launch", TEXT) \
    X(PID_START, "PidStart", DECIMAL) \
    X(PRELOAD, "Preload", DECIMAL) \
    X(MARGIN, "Margin", DECIMAL) \
    X(GAP, "Gap", DECIMAL) \
    X(HANDOVER, "Handover", DECIMAL) \
    X(TRUNCATED, "Truncated", DECIMAL) \
    X(EXEC, "Exec", DECIMAL) \
    X(OWN, "Own", DECIMAL) \
    X(OTHERS, "Others", DECIMAL) \
    X(PEAK_RESERVED, "PeakReserved", DECIMAL) \
    X(ALLOCATIONS, "Allocations", DECIMAL) \
    X(FAILURES, "Failures", DECIMAL) \
    X(BUILD_ID, "BuildId", TEXT) \
    X(FUNCTION, "Function", TEXT) \
    X(FILE, "File", TEXT) \
    X(LINE, "Line", DECIMAL) \
    X(LINES, "Lines", DECIMAL) \
    X(DEPTH, "Depth", DECIMAL) \
    X(VIRTUAL, "Virtual", TEXT) \
    X(RESET, "Reset", DECIMAL) \
    X(DOMAIN, "Domain", TEXT) \
    X(REMAPPABLE, "Remappable", DECIMAL) \
    X(JOB_LIMIT, "JobLimit", DECIMAL) \
    X(JOB_USED, "JobUsed", DECIMAL) \
    X(CONTEXT, "Context", DECIMAL) \
    X(PROCESSES, "Processes", DECIMAL) \
    X(LAUNCH_ID, "LaunchId", POINTER) \
    X(TOTAL_MB, "", DECIMAL) \
    X(TYPE, "", TYPE)

#define DECLARE_FIELD(name, key, form) FIELD_##name,
enum field { RECORD_FIELDS(DECLARE_FIELD) FIELD_COUNT, FIELD_NONE = FIELD_COUNT };

enum { MAX_SETTING_COUNT = 32 };

__extension__ typedef unsigned __int128 field_set;
#define FIELD_BIT(field) ((field_set)1 << (field))
_Static_assert(FIELD_COUNT <= 128, "field_set has a bit for each field");

struct record {
    enum record_kind kind;
    const char *end;
    field_set present; /* a FIELD_BIT for each value */
    bool is_truncated; /* its line is unterminated, and a last field that may be incomplete is left out */
    bool has_keys;     /* it has optional fields, which CNTK never writes */
    size_t setting_count;
    uint64_t numbers[FIELD_COUNT];
    struct span texts[FIELD_COUNT]; /* still escaped */
    struct {
        struct span variable;
        struct span value;
    } settings[MAX_SETTING_COUNT];
};

/* The first record in the text, or NULL. It may be of a kind that a later libvram adds. */
const char *find_record_start(const char *text);
bool is_record_fragment(const char *text); /* it has keys that only a record has */
bool may_start_record(const char *text);   /* all of it is the start of a record's first words */

/* Parses the record that the text starts with. False if it is malformed; its kind is set either way. */
bool parse_record(const char *text, bool is_unterminated, struct record *record);

static inline bool has_field(const struct record *record, enum field field)
{
    return (record->present & FIELD_BIT(field)) != 0;
}

static inline uint64_t get_number(const struct record *record, enum field field)
{
    return has_field(record, field) ? record->numbers[field] : UINT64_MAX;
}

static inline bool is_set(const struct record *record, enum field flag)
{
    return get_number(record, flag) == 1;
}

static inline int get_device(const struct record *record)
{
    return has_field(record, FIELD_DEVICE_ID) ? (int)(int64_t)record->numbers[FIELD_DEVICE_ID] : 0;
}

static inline uint64_t get_part(const struct record *header)
{
    return has_field(header, FIELD_PART) ? header->numbers[FIELD_PART] : 0;
}

/* Unescaped and interned, or NULL if the record lacks it. */
const char *get_text(const struct record *record, enum field field);
