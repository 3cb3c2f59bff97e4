/* No printf here: it would cost several times the rest of a traced call. */
#include "trace/line.h"

#include "base/text.h"
#include "base/types.h"
#include "trace/run.h"

#include <endian.h>
#include <string.h>

enum { LEGACY_STREAM = 1, PER_THREAD_STREAM = 2, EIGHT_DIGITS = 100000000 };

#define EACH_BYTE UINT64_C(0x0101010101010101)

VRAM_INLINE char *put_bytes(char *cursor, const char *bytes, size_t count)
{
    return (char *)memcpy(cursor, bytes, count) + count;
}

/* For a literal, the length and the copy are both worked out by the compiler. */
VRAM_INLINE char *put(char *cursor, const char *text)
{
    return put_bytes(cursor, text, strlen(text));
}

/* The eight decimal digits of a number below 10^8, one in each byte, the first in the lowest. Each step splits every
 * field of the word in two, dividing by a multiplication that is exact in its range. */
VRAM_INLINE uint64_t eight_digits(uint32_t number)
{
    uint64_t word = number / 10000 | (uint64_t)(number % 10000) << 32;
    uint64_t hundreds = (word * 10486 >> 20) & UINT64_C(0x0000007F0000007F);
    word = hundreds | (word - 100 * hundreds) << 16;
    uint64_t tens = (word * 103 >> 10) & UINT64_C(0x000F000F000F000F);
    return tens | (word - 10 * tens) << 8;
}

/* Keeps the last `count` of the eight. It stores a whole word, and what follows overwrites the rest. */
VRAM_INLINE char *put_digits(char *cursor, uint64_t digits, unsigned count)
{
    uint64_t text = htole64((digits + '0' * EACH_BYTE) >> 8 * (8 - count));
    memcpy(cursor, &text, sizeof text);
    return cursor + count;
}

static char *put_long_number(char *cursor, uint64_t number);

static __attribute__((noinline)) char *put_short_number(char *cursor, uint32_t number)
{
    uint64_t digits = eight_digits(number);
    return put_digits(cursor, digits, 8 - (unsigned)__builtin_ctzll(digits) / 8); /* the number is not 0 */
}

VRAM_INLINE char *put_number(char *cursor, uint64_t number)
{
    if (number >= 10)
        return number < EIGHT_DIGITS ? put_short_number(cursor, (uint32_t)number) : put_long_number(cursor, number);
    *cursor = (char)('0' + number);
    return cursor + 1;
}

static __attribute__((noinline)) char *put_long_number(char *cursor, uint64_t number)
{
    return put_digits(put_number(cursor, number / EIGHT_DIGITS), eight_digits(number % EIGHT_DIGITS), 8);
}

VRAM_INLINE char *put_field(char *cursor, const char *prefix, uint64_t number)
{
    return put_number(put(cursor, prefix), number);
}

/* Like put_digits, it stores more than it keeps. */
VRAM_INLINE char *put_repeated(char *cursor, const char *prefix, uint64_t number, struct vram_digits *last)
{
    cursor = put(cursor, prefix);
    if (last->number != number || !last->length) {
        last->number = number;
        last->length = (size_t)(put_number(last->text, number) - last->text);
    }
    size_t length = last->length;
    memcpy(cursor, last->text, 8); /* a wider load of what has just been stored would stall */
    if (length > 8)
        memcpy(cursor + 8, last->text + 8, sizeof last->text - 8);
    return cursor + length;
}

/* Spreads the sixteen nibbles over the bytes of two words, and turns all of them into digits at once. */
VRAM_INLINE char *put_address(char *cursor, const void *address)
{
    typedef uint64_t two_words __attribute__((vector_size(16)));
    typedef int8_t sixteen_bytes __attribute__((vector_size(16)));
    two_words words = {(uint64_t)(uintptr_t)address >> 32, (uint32_t)(uintptr_t)address};
    words = (words | words << 16) & UINT64_C(0x0000FFFF0000FFFF);
    words = (words | words << 8) & UINT64_C(0x00FF00FF00FF00FF);
    sixteen_bytes nibbles = (sixteen_bytes)(words | words << 4) & 0x0F;
    words = (two_words)(nibbles + '0' + ((nibbles > 9) & ('A' - '9' - 1)));
    cursor = put_bytes(cursor, (const char *)&(uint64_t){htobe64(words[0])}, 8);
    return put_bytes(cursor, (const char *)&(uint64_t){htobe64(words[1])}, 8);
}

VRAM_INLINE char *put_device(char *cursor, int id)
{
    return id < 0 ? put_field(cursor, "DeviceId = -", (uint64_t)-id) : put_field(cursor, "DeviceId = ", (uint64_t)id);
}

VRAM_INLINE char *put_device_memory(char *cursor, struct vram_formatter *formatter,
                                    const struct vram_counters *counters, size_t free_bytes)
{
    cursor = put_device(cursor, counters->device_id);
    cursor = put_repeated(cursor, "; GPU Memory Free = ", free_bytes / VRAM_MIB, &formatter->free);
    return put(put_repeated(cursor, " MB of ", counters->total_bytes / VRAM_MIB, &formatter->total), " MB");
}

VRAM_INLINE char *put_type(char *cursor, vram_type type)
{
    if (VRAM_LIKELY(!type))
        return put(cursor, "char");
    for (const char *name = vram_types[type].name; *name;)
        *cursor++ = *name++;
    return cursor;
}

VRAM_INLINE char *put_size(char *cursor, struct vram_formatter *formatter, const struct vram_allocation *block,
                           bool even_if_implied)
{
    bool implied = block->rows * block->cols * vram_types[block->type].bytes == block->bytes;
    return implied && !even_if_implied ? cursor : put_repeated(cursor, "; Bytes = ", block->bytes, &formatter->size);
}

VRAM_INLINE char *put_shape(char *cursor, struct vram_formatter *formatter, const struct vram_allocation *block,
                            bool always_has_bytes)
{
    cursor = put_field(cursor, "; Rows = ", block->rows);
    cursor = put_repeated(cursor, "; Cols = ", block->cols, &formatter->size);
    return put_size(cursor, formatter, block, always_has_bytes);
}

static char *put_time(char *cursor, uint64_t time_us)
{
    cursor = put_field(cursor, "; Time = ", time_us / VRAM_US_PER_SECOND);
    return put_digits(put(cursor, "."), eight_digits(time_us % VRAM_US_PER_SECOND), 6);
}

VRAM_INLINE char *put_stream(char *cursor, uintptr_t stream)
{
    if (stream == VRAM_LOG_NO_STREAM)
        return cursor;
    cursor = put(cursor, "; Stream = ");
    if (stream == LEGACY_STREAM)
        return put(cursor, "legacy");
    if (stream == PER_THREAD_STREAM)
        return put(cursor, "per-thread");
    cursor = put(cursor, "0x");
    for (int shift = (63 - __builtin_clzll(stream)) / 4 * 4; shift >= 0; shift -= 4)
        *cursor++ = "0123456789abcdef"[stream >> shift & 0xF];
    return cursor;
}

VRAM_INLINE char *put_kind(char *cursor, enum vram_block_kind kind)
{
    static const char *const kinds[] = {
        [VRAM_KIND_DRIVER] = "driver",   [VRAM_KIND_ARRAY] = "array",   [VRAM_KIND_REGISTERED] = "registered",
        [VRAM_KIND_ASYNC] = "async",     [VRAM_KIND_MAPPED] = "mapped", [VRAM_KIND_GRAPH] = "graph",
        [VRAM_KIND_PYTORCH] = "pytorch", [VRAM_KIND_CUPY] = "cupy",     [VRAM_KIND_NUMBA] = "numba",
    };
    return VRAM_UNLIKELY(kind) ? put(put(cursor, "; Kind = "), kinds[kind]) : cursor;
}

VRAM_INLINE char *put_kind_and_alignment(char *cursor, const struct vram_allocation *block, bool with_alignment)
{
    cursor = put_kind(cursor, block->kind);
    return VRAM_UNLIKELY(block->alignment_log2 && with_alignment)
               ? put_field(cursor, "; Align = ", UINT64_C(1) << block->alignment_log2)
               : cursor;
}

VRAM_INLINE char *put_call(char *cursor, struct vram_formatter *formatter, const struct vram_event *event,
                           const struct vram_counters *after, const struct vram_stamp *stamp, bool detailed)
{
    cursor = put_kind_and_alignment(cursor, event->allocation, event->kind != VRAM_EVENT_FREE);
    if (event->no_wait)
        cursor = put(cursor, "; NoWait = 1");
    if (event->synchronized)
        cursor = put(cursor, "; Wait = 1");
    if (event->released_by_reset)
        cursor = put(cursor, "; Reset = 1");
    if (detailed)
        cursor = put_time(cursor, stamp->time_us);
    if (detailed || !stamp->main_thread)
        cursor = put_repeated(cursor, "; Thread = ", stamp->thread, &formatter->thread);
    if (detailed)
        cursor = put_field(cursor, "; Live = ", after->live_bytes);
    return put_stream(cursor, event->stream);
}

static char *put_owner(char *cursor, const struct vram_tag *tag, const struct vram_site *site)
{
    if (tag && tag->escaped_length)
        cursor = put_bytes(put(cursor, "; Tag = "), tag->escaped, tag->escaped_length);
    return site ? put_bytes(cursor, site->fields, site->fields_length) : cursor;
}

/* What follows the device on an Allocated or Freed line. */
VRAM_INLINE char *put_outcome(char *cursor, struct vram_formatter *formatter, const struct vram_event *event,
                              const struct vram_site *site, const struct vram_stamp *stamp, bool detailed)
{
    const struct vram_counters *after = &event->counters;
    cursor = put_shape(put_device_memory(cursor, formatter, after, after->free_bytes), formatter, event->allocation,
                       detailed);
    cursor = put_call(cursor, formatter, event, after, stamp, detailed);
    if (detailed)
        cursor = put_owner(put_repeated(cursor, "; Reserved = ", after->reserved_bytes, &formatter->reserved),
                           event->allocation->tag, site);
    return put(cursor, "\n");
}

VRAM_INLINE char *put_request(char *cursor, struct vram_formatter *formatter, const struct vram_counters *counters,
                              size_t free_bytes, const struct vram_allocation *request)
{
    cursor = put_type(put(cursor, "Allocating Matrix<"), request->type);
    cursor = put_field(cursor, "> (Rows = ", request->rows);
    cursor = put_repeated(cursor, ", Cols = ", request->cols, &formatter->size);
    cursor = put_device_memory(put(cursor, ") buffer on "), formatter, counters, free_bytes);
    return put(put_size(cursor, formatter, request, false), "\n");
}

VRAM_INLINE char *put_buffer(char *cursor, const struct vram_allocation *block)
{
    cursor = put_type(put(cursor, " buffer<"), block->type);
    return put(put_address(put(cursor, "> DeviceData = "), block->pointer), " on ");
}

static char *put_allocated(char *cursor, struct vram_formatter *formatter, const struct vram_event *event,
                           const struct vram_stamp *stamp, bool detailed)
{
    const struct vram_counters *after = &event->counters;
    cursor = put_request(cursor, formatter, after, vram_min(after->free_bytes + event->bytes, after->total_bytes),
                         event->allocation);
    cursor = put_address(put(cursor, "Allocated DeviceData = "), event->allocation->pointer);
    return put_outcome(put(cursor, "; "), formatter, event, event->allocation->site, stamp, detailed);
}

static char *put_freed(char *cursor, struct vram_formatter *formatter, const struct vram_event *event,
                       const struct vram_stamp *stamp, bool detailed)
{
    return put_outcome(put_buffer(put(cursor, "Freed"), event->allocation), formatter, event, event->site, stamp,
                       detailed);
}

const char *vram_cause_name(enum vram_cause cause)
{
    static const char *const names[] = {
        [VRAM_CAUSE_LIMIT] = "limit",       [VRAM_CAUSE_FRAGMENTATION] = "fragmentation",
        [VRAM_CAUSE_OUTSIDE] = "outside",   [VRAM_CAUSE_DEVICE] = "device",
        [VRAM_CAUSE_INJECTED] = "injected", [VRAM_CAUSE_JOB] = "job",
        [VRAM_CAUSE_FRACTION] = "fraction",
    };
    return names[cause];
}

bool vram_reservation_failed(const struct vram_oom_info *oom_info, const struct vram_device_label *device)
{
    bool gpu_was_full = oom_info->cause == VRAM_CAUSE_OUTSIDE || oom_info->cause == VRAM_CAUSE_DEVICE;
    return gpu_was_full && device && !device->growth && oom_info->counters.reserved_bytes == 0;
}

static char *put_failed(char *cursor, struct vram_formatter *formatter, const struct vram_event *event,
                        const struct vram_stamp *stamp, bool detailed)
{
    const struct vram_oom_info *oom_info = event->oom_info;
    const struct vram_allocation *request = event->allocation;
    const struct vram_counters *counters = &oom_info->counters;
    cursor = put_request(cursor, formatter, counters, counters->free_bytes, request);
    cursor = put_shape(put_device_memory(put(cursor, "Failed "), formatter, counters, counters->free_bytes), formatter,
                       request, true);
    cursor = put(put(cursor, "; Cause = "), vram_cause_name(oom_info->cause));
    cursor = put_field(cursor, "; Used = ", oom_info->used_bytes);
    cursor = put_field(cursor, "; Reserved = ", counters->reserved_bytes);
    cursor = put_field(cursor, "; LargestHole = ", oom_info->largest_free_block_bytes);
    cursor = put_field(cursor, "; Outside = ", oom_info->untracked_bytes);
    if (vram_reservation_failed(oom_info, vram_run_find_device(counters->device_id)))
        cursor = put_field(cursor, "; Needed = ", oom_info->needed_bytes);
    if (oom_info->remappable_bytes)
        cursor = put_field(cursor, "; Remappable = ", oom_info->remappable_bytes);
    if (oom_info->job_limit_bytes)
        cursor = put_field(put_field(cursor, "; JobLimit = ", oom_info->job_limit_bytes),
                           "; JobUsed = ", oom_info->job_used_bytes);
    if (oom_info->quiet)
        cursor = put(cursor, "; Quiet = 1");
    cursor = put_call(cursor, formatter, event, counters, stamp, detailed);
    return put(put_owner(cursor, request->tag, request->site), "\n");
}

static char *put_region(char *cursor, const char *verb, int device_id, const void *base, size_t bytes)
{
    cursor = put_device(put(put(put(cursor, "libvram "), verb), "; "), device_id);
    return put_field(put_address(put(cursor, "; Region = "), base), "; Bytes = ", bytes);
}

static char *put_resize(char *cursor, const char *verb, const struct vram_event *event, uint64_t time_us)
{
    cursor = put_region(cursor, verb, event->counters.device_id, event->base, event->bytes);
    cursor = put_kind(cursor, event->region_kind);
    return put(put_time(put_field(cursor, "; Reserved = ", event->counters.reserved_bytes), time_us), "\n");
}

char *vram_format_region(char *cursor, int device_id, const void *base, size_t bytes, enum vram_block_kind kind)
{
    return put(put_kind(put_region(cursor, "region", device_id, base, bytes), kind), "\n");
}

char *vram_format_live(char *cursor, const struct vram_counters *now, const struct vram_allocation *block,
                       size_t blocks)
{
    struct vram_formatter *formatter = &(struct vram_formatter){0};
    cursor = put_buffer(put(cursor, "Live"), block);
    cursor = put_shape(put_device_memory(cursor, formatter, now, now->free_bytes), formatter, block, true);
    if (blocks > 1)
        cursor = put_field(cursor, "; Blocks = ", blocks);
    return put(put_owner(put_kind_and_alignment(cursor, block, true), block->tag, block->site), "\n");
}

static char *put_escaped(char *cursor, const char *text)
{
    struct vram_text escaped = vram_text_init(cursor, VRAM_ESCAPED_MAX);
    vram_text_append_escaped(&escaped, text);
    return cursor + escaped.length;
}

static char *put_mark(char *cursor, const struct vram_event *event, const struct vram_stamp *stamp)
{
    cursor = put_escaped(put(cursor, "libvram mark; Name = "), event->name);
    if (event->domain)
        cursor = put_escaped(put(cursor, "; Domain = "), event->domain);
    cursor = put_time(event->depth ? put_field(cursor, "; Depth = ", event->depth) : cursor, stamp->time_us);
    return put(put_field(cursor, "; Thread = ", stamp->thread), "\n");
}

static char *put_tag(char *cursor, const struct vram_allocation *block)
{
    cursor = put_address(put(cursor, "libvram tag; DeviceData = "), block->pointer);
    return put(put_owner(cursor, block->tag, NULL), "\n");
}

static char *put_job(char *cursor, const struct vram_event *event, uint64_t time_us)
{
    cursor = put_escaped(put(put_device(put(cursor, "libvram job; "), event->counters.device_id), "; Name = "),
                         event->job.name);
    cursor = put_field(put_field(cursor, "; Limit = ", event->counters.total_bytes),
                       "; Used = ", event->counters.reserved_bytes);
    cursor = put_field(put_field(cursor, "; Context = ", event->bytes), "; Processes = ", event->job.process_count);
    return put(put_time(cursor, time_us), "\n");
}

static char *put_untracked(char *cursor, const struct vram_event *event, uint64_t time_us)
{
    cursor =
        put_field(put_device(put(cursor, "libvram outside; "), event->counters.device_id), "; Bytes = ", event->bytes);
    if (event->own_bytes != VRAM_UNKNOWN_BYTES) {
        size_t own_bytes = vram_min(event->own_bytes, event->bytes);
        cursor = put_field(put_field(cursor, "; Own = ", own_bytes), "; Others = ", event->bytes - own_bytes);
    }
    return put(put_time(cursor, time_us), "\n");
}

char *vram_format_event(char *cursor, struct vram_formatter *formatter, const struct vram_event *event,
                        const struct vram_stamp *stamp)
{
    bool detailed = formatter->level >= VRAM_DETAILED_LEVEL;
    switch (event->kind) {
    case VRAM_EVENT_ALLOCATE:
        return put_allocated(cursor, formatter, event, stamp, detailed);
    case VRAM_EVENT_FREE:
        return put_freed(cursor, formatter, event, stamp, detailed);
    case VRAM_EVENT_FAILURE:
        return put_failed(cursor, formatter, event, stamp, detailed);
    case VRAM_EVENT_RESERVE:
        return detailed ? put_resize(cursor, "reserve", event, stamp->time_us) : cursor;
    case VRAM_EVENT_RELEASE:
        return detailed ? put_resize(cursor, "release", event, stamp->time_us) : cursor;
    case VRAM_EVENT_TRIM:
        return put(put_time(put_device(put(cursor, "libvram trim; "), event->counters.device_id), stamp->time_us),
                   "\n");
    case VRAM_EVENT_JOB:
        return put_job(cursor, event, stamp->time_us);
    case VRAM_EVENT_UNTRACKED:
        return put_untracked(cursor, event, stamp->time_us);
    case VRAM_EVENT_MARK:
        return detailed ? put_mark(cursor, event, stamp) : cursor;
    case VRAM_EVENT_EXISTING_REGION: /* level 1 would never say that it has gone */
        return detailed ? vram_format_region(cursor, event->counters.device_id, event->base, event->bytes,
                                             event->region_kind)
                        : cursor;
    case VRAM_EVENT_TAG:
        return detailed ? put_tag(cursor, event->allocation) : cursor;
    case VRAM_EVENT_LEVEL:
        return put(put_time(put_field(cursor, "libvram level; Level = ", (uint64_t)event->level), stamp->time_us),
                   "\n");
    case VRAM_EVENT_EXISTING_BLOCK:
        return vram_format_live(cursor, &event->counters, event->allocation, 1);
    }
    return cursor;
}

char *vram_append_process_key(char *start, char *end, uint64_t run_id)
{
    enum { FIELD_BYTES = sizeof "; Process = 0123456789ABCDEF" - 1 };
    for (char *newline; (newline = memchr(start, '\n', (size_t)(end - start))); end += FIELD_BYTES) {
        memmove(newline + FIELD_BYTES, newline, (size_t)(end - newline));
        start = put_address(put(newline, "; Process = "), (const void *)(uintptr_t)run_id) + 1;
    }
    return end;
}

static char *put_usage(char *cursor, int device_id, struct vram_usage usage)
{
    return put_field(put_field(put_device(cursor, device_id), "; Bytes = ", usage.bytes), "; Blocks = ", usage.blocks);
}

char *vram_format_peak(char *cursor, const struct vram_peak *peak)
{
    cursor = put_usage(put(cursor, "libvram peak; "), peak->device_id, peak->live);
    cursor = put_field(cursor, "; PeakReserved = ", peak->reserved_bytes);
    cursor = put_field(cursor, "; Allocations = ", peak->allocations);
    return put(put_time(put_field(cursor, "; Failures = ", peak->failures), peak->time_us), "\n");
}

char *vram_format_peak_owner(char *cursor, int device_id, struct vram_usage usage, const struct vram_tag *tag,
                             const struct vram_site *site)
{
    return put(put_owner(put_usage(put(cursor, "libvram peak_owner; "), device_id, usage), tag, site), "\n");
}
