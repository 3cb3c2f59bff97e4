/* The JSON trace format that Perfetto and chrome://tracing read. Lifetimes overlap without nesting, so each block is
 * a pair of async events. */
#include "analysis/arithmetic.h"
#include "cli/format.h"
#include "util/memory.h"
#include "views/describe.h"
#include "views/export_parts.h"

/* Processes count from 1, since pids repeat across hosts. */
static void begin_event(struct exporter *exporter, const struct process *process, const char *phase, const char *name)
{
    write_text(exporter, exporter->events || *phase != 'M' ? ",\n{\"ph\":\"" : "{\"traceEvents\":[\n{\"ph\":\"");
    write_text(exporter, phase);
    write_text(exporter, "\",\"name\":");
    write_quoted(exporter, name);
    write_text(exporter, ",\"pid\":");
    write_decimal(exporter, process->index + 1);
    write_text(exporter, ",\"tid\":");
    write_decimal(exporter, process->index + 1);
    write_text(exporter, ",\"ts\":");
    write_decimal(exporter, saturating_add(known_or(process->start_us, 0), exporter->clocks_us[process->index]));
}

/* An event with no time takes one microsecond. */
static void advance_clock(struct exporter *exporter, const struct event *event)
{
    const struct process *process = event->process;
    while (exporter->clock_count <= process->index)
        APPEND(exporter->clocks_us, exporter->clock_count, UNKNOWN);
    uint64_t *clock_us = &exporter->clocks_us[process->index];
    bool is_first = *clock_us == UNKNOWN;
    *clock_us = known_or(*clock_us, 0);
    *clock_us = vram_max(*clock_us, known_or(event->time_us, saturating_add(*clock_us, !event->existing)));
    if (is_first) {
        begin_event(exporter, process, "M", "process_name");
        write_text(exporter, ",\"args\":{\"name\":");
        write_quoted(exporter, join_strings(process->program ? process->program : process->input, ", ",
                                            format_process_name(process)));
        write_text(exporter, "}}");
    }
}

static void write_argument(struct exporter *exporter, const char *key, const char *raw)
{
    if (raw) {
        fprintf(exporter->stream, ",\"%s\":", key);
        write_quoted(exporter, raw);
    }
}

static void end_with_request(struct exporter *exporter, const struct row *row)
{
    write_text(exporter, ",\"args\":{\"bytes\":");
    write_decimal(exporter, row->bytes);
    write_argument(exporter, "site", row->origin.site);
    write_argument(exporter, "tag", row->origin.tag);
    write_argument(exporter, "cause", row->event->kind == EVENT_FAILURE ? row->event->failure->cause : NULL);
    write_text(exporter, "}}");
}

static void write_block(struct exporter *exporter, const struct row *row, bool begins)
{
    const struct origin *origin = &row->origin;
    begin_event(exporter, row->event->process, begins ? "b" : "e",
                origin->tag    ? origin->tag
                : origin->site ? origin->site
                               : "block");
    write_argument(exporter, "cat", row->device->name);
    write_text(exporter, ",\"id\":\"");
    write_decimal(exporter, row->event->process->index);
    write_text(exporter, row->device->name);
    write_text(exporter, "@");
    write_hex(exporter, row->block->address);
    write_text(exporter, "\"");
    if (begins)
        end_with_request(exporter, row);
    else
        write_text(exporter, "}");
}

static void write_counters(struct exporter *exporter, const struct device_analysis *device)
{
    begin_event(exporter, device->process, "C", device->name);
    write_text(exporter, ",\"args\":{\"live\":");
    write_decimal(exporter, device->end.live_bytes);
    if (device->end.reserved_bytes != UNKNOWN) {
        write_text(exporter, ",\"reserved\":");
        write_decimal(exporter, device->end.reserved_bytes);
    }
    write_text(exporter, "}}");
}

void write_trace_events(struct exporter *exporter, const struct row *row)
{
    const struct event *event = row->event;
    advance_clock(exporter, event);
    if (event->kind == EVENT_MARK) {
        begin_event(exporter, event->process, "i", event->tag ? event->tag : "mark");
        write_text(exporter, ",\"cat\":\"mark\",\"s\":\"p\"}");
    } else if (event->kind == EVENT_FAILURE) {
        begin_event(exporter, event->process, "i", "out of memory");
        write_argument(exporter, "cat", row->device->name);
        write_text(exporter, ",\"s\":\"p\"");
        end_with_request(exporter, row);
    } else if (event->kind == EVENT_UNTRACKED) {
        begin_event(exporter, event->process, "C", row->device->name);
        write_text(exporter, ",\"args\":{\"outside\":");
        write_decimal(exporter, event->untracked->bytes);
        write_text(exporter, "}}");
    } else {
        if (row->block)
            write_block(exporter, row, event->kind == EVENT_ALLOCATE);
        write_counters(exporter, row->device);
    }
}

void end_slice(void *context, const struct event *event, const struct device_analysis *device,
               const struct block *block)
{
    write_block(context, &(struct row){event, device, block, block->origin, block->bytes}, false);
}

void end_trace(struct exporter *exporter)
{
    write_text(exporter, "\n]}\n");
}
