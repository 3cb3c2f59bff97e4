/* What every reader works with: the current file, where its events go, and its warnings and error. */
#pragma once

#include "base/compiler.h"
#include "readers/read.h"
#include "util/address_map.h"

#include <sys/stat.h>

enum { MAX_MALFORMED_EXAMPLES = 3, MAX_WARNINGS_PER_INPUT = 12 };

/* What outlives one file. */
struct session {
    struct reading *reading;
    struct symbols *symbols;
    struct traced_process *traced; /* by host and pid */
    struct log_run *runs;          /* of line logs: a rotated one continues in the next file */
    struct logged_segment *torch_segments;
    uint64_t events; /* allocations, frees and failures */
    uint64_t bytes_done;
    uint64_t bytes_total;
    const char **empty_files; /* found in directories */
    size_t empty_file_count;
    size_t mark_names;
    bool follows; /* so the same files come again without end */
};

struct input {
    struct session *session;
    const char *path; /* interned */
    const char *name; /* safe to print */
    char *error;      /* set by reject_input; reading stops */
    bool recognized;  /* it is a log, though perhaps one with no events */
    bool is_empty;
    bool unreadable;        /* so it may well be one */
    bool is_own_file;       /* libvram opened it, so it holds no other output and is locked while it is written */
    bool has_buffer_file;   /* its run's buffer file was found */
    bool is_rotated_file;   /* the log's current file follows */
    bool cut;               /* it is known to be truncated */
    bool lacks_bytes;       /* which its gzip data or its buffer file shows */
    bool is_locked;         /* by a job that is writing it */
    bool has_live_writer;   /* a process that wrote to it still exists, and may write even after its trailer */
    bool is_duplicate_dump; /* it has a dump or a snapshot of a process whose log was read */
    bool may_be_log;        /* though it is rejected */
    const struct unsupported_format *unsupported; /* what it seems to be, should it have no events */
    const char *label;                            /* of the current line's stream, or NULL */
    bool starts_mid_line;                         /* its first line is the end of an event */
    bool mixes_processes;                         /* in a way that cannot be undone */
    struct process **processes;
    size_t process_count;
    struct logged_names *names; /* its symbol lines */
    uint64_t lines;             /* read so far */
    uint64_t modified_us;
    uint64_t truncated_line;
    uint64_t malformed_line_count;
    uint64_t attributed_line_count; /* those of them that its processes know of */
    uint64_t last_malformed_line;
    char *malformed_examples[MAX_MALFORMED_EXAMPLES];
    size_t warning_count;

    /* Where no header identifies a process, its blocks show whether the lines were separated correctly. */
    struct address_map block_owners; /* from the address of a live block to its process */
    uint64_t cross_label_free_line;  /* the first free of a block of a process with another label */
    bool has_address_collision;      /* two processes' live blocks had one address, so there are several */
    bool has_missing_free;
};

/* Each message follows "NAME: ". Users' text must come through vram_escape_string. */
void add_warning(struct input *input, const char *format, ...) VRAM_PRINTF(2);
void drop_warnings(struct input *input); /* its own, which must be the latest */
void reject_input(struct input *input, const char *format, ...) VRAM_PRINTF(2);

/* An event line that had to be left out. `problem` finishes "line N ...", and `text` may be NULL. */
void add_malformed_line(struct input *input, uint64_t line, const char *problem, const char *text);
void mark_truncated_line(struct input *input, uint64_t line);

struct input make_input(struct session *session, const char *path);
void attribute_malformed_lines(struct input *input); /* those so far, to all its processes: the writer is unknown */
void warn_of_malformed_lines(struct input *input);
void input_clear(struct input *input);

struct process *add_process(struct input *input, enum log_format format, int rank);
void adopt_process(struct input *input, struct process *process); /* one that continues here */

/* An event in which everything else is unknown. */
struct event make_event(enum event_kind kind, struct process *process, uint64_t line);
struct failure make_failure(const char *cause);
void emit_event(struct input *input, const struct event *event);

static inline uint64_t get_modified_us(const struct stat *status)
{
    return (uint64_t)status->st_mtim.tv_sec * 1000000 + (uint64_t)status->st_mtim.tv_nsec / 1000;
}
