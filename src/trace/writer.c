#include "trace/writer.h"

#include "base/error.h"
#include "trace/callback.h"
#include "trace/cancel.h"
#include "trace/live.h"
#include "trace/sink.h"

#include <string.h>

enum { DEVICE_LINE_BYTES = 512, LEVEL_LINE_BYTES = 64 }; /* the capacity that is reserved for them in a part */

static const struct vram_settings *settings; /* NULL unless prepared */
static atomic_size_t lost_event_count;

static struct writer_state {
    struct vram_header header; /* its run outlasts a close */
    struct vram_formatter formatter;
    bool is_open;
    bool has_gap;            /* in what the carried peaks have seen of the run */
    bool has_callback_lines; /* so `line_count` is not true of every copy of the log */
    size_t line_count;       /* since the latest header */
    uint64_t now_us;         /* the monotonic time of the current event */
    int written_device_count;
    const struct vram_module_line *last_written_module;
    struct vram_live_table *live; /* only while the log rotates */
    struct vram_peaks *peaks;     /* likewise, but they outlast a close */
} state;

/* ---- Lines ---- */

/* The lines are at the sink's cursor. */
VRAM_INLINE void commit_lines(char *end, size_t line_count)
{
    if (VRAM_UNLIKELY(!vram_sink.is_exclusive))
        end = vram_append_process_key(vram_sink_get_cursor(), end, state.header.run.id);
    if (VRAM_UNLIKELY(vram_callback_is_set)) {
        vram_callback_add_lines(vram_sink_get_cursor(), end);
        state.has_callback_lines = true;
        if (vram_sink.is_stderr)
            return;
    }
    state.line_count += line_count;
    vram_sink_commit(end, state.now_us);
}

/* ---- Rotation ---- */

static void add_preamble(struct vram_batch *batch, const struct vram_header *header)
{
    vram_batch_add_header(batch, header);
    vram_peaks_list(state.peaks, batch, vram_sink.part_limit_bytes / 8);
}

/* A new part keeps `reserved_bytes` for the current event, and a quarter of itself for those that follow. */
static size_t get_list_capacity(const struct vram_header *header, size_t reserved_bytes)
{
    struct vram_batch counter = vram_batch_begin(-1);
    if (counter.buffer)
        add_preamble(&counter, header);
    vram_batch_end(&counter);
    size_t limit_bytes = vram_sink.part_limit_bytes;
    return vram_saturating_sub(limit_bytes, counter.total_bytes + limit_bytes / 4 + reserved_bytes);
}

static VRAM_COLD void rotate(size_t reserved_bytes)
{
    VRAM_NO_CANCELLATION;
    struct vram_batch batch;
    if (!vram_sink_begin_part(&batch))
        return;
    struct vram_header header = state.header;
    header.gap = state.has_gap;
    header.summed = vram_live_plan_list(state.live, get_list_capacity(&header, reserved_bytes),
                                        header.level >= VRAM_DETAILED_LEVEL);
    add_preamble(&batch, &header);
    vram_live_list(state.live, &batch);
    state.line_count = batch.line_count - 1;
    vram_sink_finish_part(&batch);
}

/* Returns true if it rotated, which moves the sink's cursor. */
static bool reserve_bytes(size_t bytes)
{
    size_t limit_bytes = vram_sink.part_limit_bytes;
    if (!limit_bytes || vram_sink.written_bytes + vram_sink.pending_bytes + bytes <= limit_bytes)
        return false;
    rotate(bytes);
    return true;
}

static size_t get_separation_bytes(const struct vram_event *event)
{
    return event->kind == VRAM_EVENT_FREE ? vram_live_get_separation_bytes(state.live, event) : 0;
}

/* Reserves capacity for the event's lines, and has a summed block listed alone before its free. Returns true if the
 * sink's cursor has moved. */
static bool prepare_part(const struct vram_event *event, size_t event_bytes)
{
    bool has_rotated = reserve_bytes(event_bytes + get_separation_bytes(event));
    if (!get_separation_bytes(event))
        return has_rotated;
    vram_sink_commit(vram_live_separate(state.live, vram_sink_get_cursor(), event), state.now_us);
    state.line_count += 2;
    return true;
}

static void forget_live_blocks(void)
{
    if (state.live)
        vram_live_clear(state.live);
    if (state.peaks)
        vram_peaks_forget_live(state.peaks);
}

static void destroy_tables(void)
{
    vram_live_destroy(state.live);
    vram_peaks_destroy(state.peaks);
    state.live = NULL;
    state.peaks = NULL;
}

static void create_tables(void)
{
    state.peaks = state.peaks ? state.peaks : vram_peaks_create(vram_sink.part_limit_bytes);
    if (state.peaks && !state.live)
        state.live = vram_live_create(state.peaks);
    if (state.live)
        return;
    vram_warn("The host is out of memory, so the log does not rotate.");
    vram_sink.part_limit_bytes = 0;
}

/* ---- Opening and closing ---- */

static VRAM_COLD void write_new_devices(void)
{
    while (state.written_device_count < vram_run_count_devices()) {
        reserve_bytes(DEVICE_LINE_BYTES);
        commit_lines(vram_format_device(vram_sink_get_cursor(), state.written_device_count++), 1);
    }
}

static VRAM_COLD void write_new_modules(void)
{
    for (const struct vram_module_line *line; (line = vram_module_get_next_line(state.last_written_module));) {
        state.last_written_module = line;
        reserve_bytes(line->length);
        commit_lines(mempcpy(vram_sink_get_cursor(), line->text, line->length), 1);
    }
}

static void open_log(void)
{
    if (!state.header.run.id)
        state.header.run = vram_run_begin();
    enum vram_sink_start start = vram_sink_open(settings->trace_file, settings->trace_max_bytes, &state.header);
    if (start != VRAM_SINK_AFTER_SHUTDOWN) {
        destroy_tables();
        state.has_gap = start == VRAM_SINK_AFTER_EXEC;
    }
    if (vram_sink.part_limit_bytes)
        create_tables();
    state.has_gap |= !vram_sink.part_limit_bytes;
    state.is_open = true;
    state.has_callback_lines = false;
    state.written_device_count = 0;
    state.last_written_module = NULL;

    /* A part that earlier logs of this process have mostly filled may lack the capacity for a header. */
    bool has_rotated = reserve_bytes(vram_sink.part_limit_bytes / 2);
    struct vram_header header = state.header;
    header.gap = header.part && state.has_gap;
    char *end = vram_format_header(vram_sink_get_cursor(), &header);
    if (!has_rotated) {
        commit_lines(end, 0);
        state.line_count = 0;
    } else if (vram_callback_is_set) {
        vram_callback_add_lines(vram_sink_get_cursor(), end);
    }
    write_new_devices();
}

static VRAM_COLD void change_level(const struct vram_event *event, const struct vram_stamp *stamp)
{
    int level = event->level;
    VRAM_NO_CANCELLATION;
    if (!settings)
        return;
    if (state.is_open) {
        reserve_bytes(LEVEL_LINE_BYTES);
        commit_lines(vram_format_event(vram_sink_get_cursor(), &state.formatter, event, stamp), 1);
    }
    state.formatter.level = state.header.level = level;
    state.has_gap |= level == 0;
    if (level == 0)
        forget_live_blocks();
    else if (!state.is_open)
        open_log();
    vram_sink_flush();
}

void vram_writer_prepare(const struct vram_settings *new_settings)
{
    settings = new_settings;
    vram_run_prepare(settings);
}

void vram_writer_count_lost_event(void)
{
    lost_event_count++;
}

/* A lost event counts as a line, which tells a reader that the log is incomplete. */
static void write_trailer(void)
{
    size_t lost_count = atomic_exchange(&lost_event_count, 0);
    if (lost_count)
        vram_warn("The host ran out of memory, so the log misses %zu events.", lost_count);
    write_new_devices();
    reserve_bytes(VRAM_TRAILER_MAX);
    vram_sink_flush();
    bool is_count_known = !state.has_callback_lines && !vram_sink.was_truncated;
    int64_t line_count = is_count_known ? (int64_t)(state.line_count + lost_count) : VRAM_LINES_UNKNOWN;
    commit_lines(vram_format_trailer(vram_sink_get_cursor(), state.header.run.id, line_count), 1);
}

void vram_writer_close(void)
{
    VRAM_NO_CANCELLATION;
    if (state.is_open)
        write_trailer();
    vram_sink_close();
    forget_live_blocks();
    state.formatter.level = 0;
    state.is_open = false;
    settings = NULL;
}

void vram_writer_reset_in_child(bool is_consistent)
{
    VRAM_NO_CANCELLATION;
    if (settings || state.header.run.id)
        vram_sink_reset_in_child(is_consistent);
    if (is_consistent)
        destroy_tables();
    state = (struct writer_state){0};
    lost_event_count = 0;
}

/* ---- Events ---- */

void vram_writer_write(const struct vram_event *event, struct vram_stamp *stamp)
{
    state.now_us = stamp->time_us;
    stamp->time_us = vram_saturating_sub(stamp->time_us, state.header.run.start_monotonic_us);
    if (VRAM_UNLIKELY(event->kind == VRAM_EVENT_LEVEL)) {
        change_level(event, stamp);
        return;
    }
    if (VRAM_UNLIKELY(!state.formatter.level))
        return;
    if (state.written_device_count < vram_run_count_devices())
        write_new_devices();
    if (event->allocation && vram_is_detailed(event, state.formatter.level) &&
        vram_module_get_next_line(state.last_written_module))
        write_new_modules();

    char *cursor = vram_sink_get_cursor();
    char *end = vram_format_event(cursor, &state.formatter, event, stamp);
    if (end > cursor) {
        if (vram_sink.part_limit_bytes && prepare_part(event, (size_t)(end - cursor)))
            end = vram_format_event(vram_sink_get_cursor(), &state.formatter, event, stamp);
        commit_lines(end, event->kind == VRAM_EVENT_ALLOCATE || event->kind == VRAM_EVENT_FAILURE ? 2 : 1);
    }
    if (vram_sink.part_limit_bytes) {
        vram_live_record(state.live, event, stamp->time_us);
        state.has_gap |= event->kind == VRAM_EVENT_EXISTING_REGION || event->kind == VRAM_EVENT_EXISTING_BLOCK;
    }
    if (VRAM_UNLIKELY(event->kind == VRAM_EVENT_FAILURE))
        vram_sink_flush();
}
