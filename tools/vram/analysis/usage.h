/* Who holds a device's memory. A part of analysis.h. */
#pragma once

#include "analysis/arithmetic.h"

/* A point in one device's history. */
struct timestamp {
    uint64_t event;   /* its allocations, frees and failures so far; 0 is before the log */
    uint64_t time_us; /* never runs backwards */
    uint64_t line;
};

static inline struct timestamp get_event_timestamp(const struct event *event, struct timestamp previous)
{
    return (struct timestamp){previous.event, max_known(previous.time_us, event->time_us), event->line};
}

/* What is known of a request, besides its size. The site is past any skipped frames, and so is the stack. */
struct origin {
    const char *site;
    const char *tag;
    const char *const *frames;
    size_t depth;
    const char *type;
    uint64_t rows;
    uint64_t cols;
    const struct call_path *path; /* may be NULL */
};

/* The parts of an origin's site and frames. */
struct call_path {
    const char *function; /* the site's */
    const char *module;
    const struct frame *const *details;
    bool is_framework_cache;   /* `module` has a caching allocator, so the block is one of its segments */
    bool is_garbage_collected; /* a tensor or an array, which Python need not free at exit */
};

static inline bool is_cache_segment(const struct origin *origin)
{
    return origin->path && origin->path->is_framework_cache;
}

/* Whether it is a leak if the program ends without freeing it. */
static inline bool needs_explicit_free(const struct origin *origin)
{
    return !origin->path || !(origin->path->is_framework_cache || origin->path->is_garbage_collected);
}

/* The blocks that --by groups together. What they are not grouped by is left out of `origin`. A shape that the log
 * does not give is the block's size, as 1 row with no type. */
struct owner {
    struct origin origin;
    uint64_t size_class;  /* not 0: the log has too many shapes, and this stands for those up to this many bytes */
    const char *module;   /* its site's, or with BY_MODULE the owner itself */
    const char *function; /* its site's */
    size_t index;         /* in its device's `owners` */
    uint64_t allocations;
    uint64_t allocated_bytes;
    uint64_t short_lived; /* freed within SHORT_LIFE_EVENTS */
    uint64_t short_lived_bytes;
    uint64_t live_bytes;
    uint64_t peak_bytes; /* its own peak, whenever that was */
};

enum { SHORT_LIFE_EVENTS = 8 };

struct block {
    uint64_t address;
    uint64_t bytes;
    uint64_t count; /* 1, unless the log sums several blocks in one line */
    struct origin origin;
    const char *kind; /* the event's `memory_kind` */
    struct owner *owner;
    struct source *source;     /* for growth; may be NULL */
    uint64_t allocation_event; /* UNKNOWN if it is older than the log */
    uint64_t allocation_time_us;
};

struct region {
    uint64_t address;
    uint64_t bytes;
};

/* The blocks with one owner, site, tag and call stack, which may be empty. */
struct stack_usage {
    const struct owner *owner;
    struct origin origin; /* the shape is that of any one of them */
    uint64_t bytes;
    uint64_t blocks;
};

/* The part of an owner's usage that came through one frame, where its owner's stacks diverge. */
struct caller {
    const struct frame *frame;
    size_t depth; /* in the stacks */
    uint64_t bytes;
    uint64_t blocks;
    struct callers {
        struct caller *items; /* the largest first */
        size_t count;
    } callers; /* its own, if it has most of the bytes, as a wrapper around a wrapper would */
};

enum { CALLER_LEVELS = 3 };

/* One way down through an owner's callers, the innermost first. It may be empty. */
struct call_chain {
    const struct frame *frames[CALLER_LEVELS];
    size_t length;
    uint64_t bytes;
};

/* One owner's blocks at one point in time. */
struct owner_usage {
    const struct owner *owner;
    uint64_t bytes;
    uint64_t blocks;
    struct origin largest; /* of its largest block */
    bool mixed_sites;      /* the others differ from that one */
    bool mixed_tags;
    bool mixed_shapes;
    const struct stack_usage *stacks; /* its part of the state's */
    size_t stack_count;
    struct callers callers; /* none if the owner had only one in the whole log */
};

/* The blocks of one `memory_kind`. */
struct kind_usage {
    const char *kind;
    uint64_t bytes;
    uint64_t blocks;
};

/* A device at one point in time. */
struct state {
    struct timestamp when;
    uint64_t live_bytes;
    uint64_t live_blocks; /* more than `block_count` if some are summed */
    uint64_t reserved_bytes;
    uint64_t largest_free_block_bytes;
    uint64_t framework_bytes;   /* the part of live_bytes that is a framework's cache or garbage-collected */
    uint64_t graph_bytes;       /* the part of live_bytes that only CUDA graphs keep */
    struct owner_usage *usages; /* the largest first */
    size_t usage_count;
    struct stack_usage *stacks; /* by owner, and then the largest first */
    size_t stack_count;
    struct kind_usage *kinds; /* plain blocks are in none */
    size_t kind_count;
    struct block *blocks; /* by address. Kept only with `keep_maps`, but always counted */
    size_t block_count;
    struct region *regions; /* by address */
    size_t region_count;
};
