/* The one event stream: readers turn every format into it, and analyses consume it.
 * Text is raw: unescaped, and not safe to print. It is interned and lives as long as the program, so equal text has
 * equal pointers. NULL means that the log does not say. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define UNKNOWN UINT64_MAX /* for any uint64_t that the log does not give */

enum { LEGACY_STREAM = 1, PER_THREAD_STREAM = 2 };

/* Device ids below the GPUs'. managed:N is FIRST_MANAGED_DEVICE - N. */
enum { CPU_DEVICE = -1, PINNED_DEVICE = -2, FIRST_MANAGED_DEVICE = -3 };

enum log_format { FORMAT_VRAM, FORMAT_CNTK, FORMAT_RMM, FORMAT_PYTORCH, FORMAT_PLAIN };

struct setting {
    const char *variable;
    const char *value;
};

/* One run of one program. An input may hold several, interleaved or one after another. The reader fills it in as it
 * learns, and never frees or moves it. */
struct process {
    size_t index;      /* 0, 1, 2 ... in order of first appearance, over all inputs */
    const char *input; /* the path */
    const char *label; /* what a launcher or a logger put in front of its lines, if that is no rank: "worker-1" */
    enum log_format format;
    int level; /* the highest trace level seen; 0 for other formats */
    int rank;  /* -1 if unknown; likewise `ranks` */
    int ranks;
    uint64_t run_id;
    uint64_t job;       /* the scheduler's number */
    const char *launch; /* the ranks of one launch share it */
    uint64_t pid;
    uint64_t pid_start;            /* in ticks since boot. With the host and the pid, it names one process */
    uint64_t start_us;             /* since the epoch */
    uint64_t latest_allocation_us; /* since its start, on any device; 0 if the log has no times */
    const char *host;
    const char *program;
    const struct setting *settings;
    size_t setting_count;
    bool preloaded;       /* the log is of the driver's calls, which no pool served */
    uint64_t guard_bytes; /* the guard bytes on either side of every block; else 0 */
    uint64_t restarts;    /* times so far that its pools were reinitialized: at a shutdown, an exec or a log transfer */

    /* What the input lacks. */
    uint64_t
        malformed_line_count; /* event lines that are unusable, or whose partner is lost. They may be another rank's */
    uint64_t gap_line;        /* where tracing first went off and later came on again; 0 if it never did */
    bool mixed;               /* other processes' events may be among its own */
    bool running;             /* it is still writing, so `complete` is false */
    bool starts_mid_run;      /* earlier events are known to be missing */
    bool omits_live_blocks;   /* the file was truncated while its job ran, and does not list what was live then */
    bool ends_with_tracing_off; /* tracing was off at the end, so what seems live there may have been freed */
    bool expects_trailer;       /* the format would show a clean end */
    bool complete;              /* it did, or the format has no such mark and the input was not cut */
};

struct device_description {
    const char *gpu_name;
    const char *uuid;
    const char *partition;
    uint64_t gpu_bytes;
    uint64_t limit_bytes;
    bool growth;
    bool virtual_memory;
};

struct failure {
    const char *cause; /* as logged, or inferred: "device", "unknown", or for PyTorch "graphs" or "fraction" */
    bool inferred;
    bool quiet;
    uint64_t used_bytes;
    uint64_t needed_bytes;
    uint64_t largest_free_block_bytes;
    uint64_t untracked_bytes;
    uint64_t private_bytes;    /* unused in PyTorch's private pools, which only their graphs may draw on */
    uint64_t remappable_bytes; /* unused pages that virtual memory could have mapped elsewhere; else 0 */
    uint64_t job_limit_bytes;
    uint64_t job_used_bytes;
};

/* GPU memory in use beyond this process's logged blocks and pools. */
struct untracked_memory {
    uint64_t bytes;
    uint64_t own_bytes; /* the part that this process holds */
    uint64_t others_bytes;
};

/* What all the processes that share a job limit hold on one GPU. */
struct job_usage {
    const char *name;
    uint64_t limit_bytes;
    uint64_t used_bytes;    /* contexts included */
    uint64_t context_bytes; /* charged for this process's context */
    uint64_t process_count;
};

/* Totals over the rotated files that precede a log. */
struct rotated_totals {
    uint64_t peak_reserved_bytes;
    uint64_t allocations;
    uint64_t failures;
};

/* Interned like text. */
struct frame {
    const char *text; /* "function file:line", "function module+0xoffset" or "module+0xoffset"; never NULL */
    const char *function;
    const char *file;
    uint64_t line;
    const char *module; /* the path of the program or the shared library */
};

/* Interned like text, and innermost first. */
struct stack {
    size_t depth;
    const char *const *frames; /* the text of each of `details` */
    const struct frame *const *details;
};

enum event_kind {
    EVENT_DEVICE,   /* `label` describes it. Other formats have devices without this event */
    EVENT_ALLOCATE, /* `existing` if the block is older than the log */
    EVENT_FREE,     /* may match no block; `bytes` may be UNKNOWN */
    EVENT_FAILURE,
    EVENT_MARK,    /* `tag` is its name. It belongs to the process, not to a device */
    EVENT_RESERVE, /* a region; `existing` if it is older than the log */
    EVENT_RELEASE,
    EVENT_CLEAR, /* drop the process's blocks and regions, as a new list follows a gap or a rotation */
    EVENT_TRIM,  /* a call of vram_trim */
    EVENT_UNTRACKED,
    EVENT_PEAK,       /* before the log's start, `bytes` in `blocks` were live at `time_us`. Its owners follow */
    EVENT_PEAK_OWNER, /* `bytes` of that peak were in `blocks` with this tag, site and stack */
    EVENT_JOB,
};

struct event {
    enum event_kind kind;
    struct process *process;
    int device; /* the logical number, or one of the negative ids above */
    bool existing;
    bool async;
    bool no_wait;      /* the call had VRAM_NO_WAIT */
    bool synchronized; /* a free that synchronized the device */
    bool by_reset;     /* a free by a context reset, or a clear by exec: the program never freed the blocks */
    uint64_t line;     /* in the input */
    uint64_t address;  /* for the plain form, a number that stands for the block's id */
    uint64_t bytes;
    uint64_t blocks;    /* 1, unless the event sums several. Then it replaces what was said of its address */
    uint64_t depth;     /* of a mark: 0 for vram_mark, and from 1 for nested NVTX ranges */
    const char *domain; /* of a mark: the NVTX domain of the library that emitted it; NULL for the program's own */
    uint64_t alignment;
    const char *memory_kind; /* "array", "registered", "async", "mapped", "graph"...; NULL for a plain block */
    uint64_t rows;
    uint64_t cols;
    const char *type; /* "float" */
    const char *tag;
    const char *site;
    const struct frame *site_frame; /* the site's function and module, where they are known */
    const struct stack *stack;
    uint64_t time_us; /* since the process's start, or its first event */
    uint64_t thread;
    uint64_t stream;                          /* with `async`: 1 legacy, 2 per-thread, or the handle */
    uint64_t free_bytes;                      /* the latest logged figure: whole MB in our log and CNTK's */
    uint64_t total_bytes;                     /* likewise */
    uint64_t live_bytes;                      /* the device's after the event, by the log's own count */
    uint64_t reserved_bytes;                  /* after the event */
    const struct device_description *label;   /* valid during the call */
    const struct job_usage *job;              /* likewise */
    const struct failure *failure;            /* likewise */
    const struct rotated_totals *rotated;     /* likewise, for EVENT_PEAK */
    const struct untracked_memory *untracked; /* likewise */
};

struct event_sink {
    void (*consume)(void *context, const struct event *event);
    void *context;
};
