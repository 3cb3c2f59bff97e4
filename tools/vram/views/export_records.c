/* CSV and JSON Lines: the same fields, one event to a line. */
#include "analysis/arithmetic.h"
#include "base/compiler.h"
#include "views/export_parts.h"

enum field_kind { NUMBER, HEX, TEXT };

/* Absent if the number is UNKNOWN or the text NULL. */
struct field {
    const char *name;
    enum field_kind kind;
    uint64_t number;
    const char *text;
};

static const char *get_event_name(const struct event *event)
{
    switch (event->kind) {
    case EVENT_ALLOCATE:
        return event->existing ? "live" : "allocate";
    case EVENT_RESERVE:
        return event->existing ? "region" : "reserve";
    case EVENT_FREE:
        return "free";
    case EVENT_FAILURE:
        return "failure";
    case EVENT_RELEASE:
        return "release";
    case EVENT_TRIM:
        return "trim";
    case EVENT_UNTRACKED:
        return "outside";
    default:
        return "mark";
    }
}

static bool is_present(const struct field *field)
{
    return field->kind == TEXT ? field->text != NULL : field->number != UNKNOWN;
}

/* Hex is a string in JSON, where a number may lose what is past 53 bits. */
static void write_value(struct exporter *exporter, const struct field *field)
{
    if (field->kind == TEXT) {
        write_quoted(exporter, field->text);
    } else if (field->kind == NUMBER) {
        write_decimal(exporter, field->number);
    } else {
        const char *quote = exporter->format == EXPORT_CSV ? "" : "\"";
        write_text(exporter, quote);
        write_hex(exporter, field->number);
        write_text(exporter, quote);
    }
}

static void write_csv(struct exporter *exporter, const struct field *fields, size_t count)
{
    for (size_t i = 0; !exporter->events && i < count; i++)
        fprintf(exporter->stream, "%s%c", fields[i].name, i + 1 < count ? ',' : '\n');
    for (size_t i = 0; i < count; i++) {
        if (is_present(&fields[i]))
            write_value(exporter, &fields[i]);
        putc_unlocked(i + 1 < count ? ',' : '\n', exporter->stream);
    }
}

static void write_json(struct exporter *exporter, const struct field *fields, size_t count, const struct row *row)
{
    for (size_t i = 0; i < count; i++) {
        if (!is_present(&fields[i]))
            continue;
        write_text(exporter, i ? ",\"" : "{\"");
        write_text(exporter, fields[i].name);
        write_text(exporter, "\":");
        write_value(exporter, &fields[i]);
    }
    size_t depth = row->event->kind == EVENT_FREE ? 0 : row->origin.depth;
    for (size_t i = 0; i < depth; i++) {
        write_text(exporter, i ? "," : ",\"stack\":[");
        write_quoted(exporter, row->origin.frames[i]);
    }
    write_text(exporter, depth ? "]}\n" : "}\n");
}

void write_record(struct exporter *exporter, const struct row *row)
{
    const struct event *event = row->event;
    const struct process *process = event->process;
    const struct device_analysis *device = row->device;
    bool failed = event->kind == EVENT_FAILURE;
    bool has_range = device && event->kind != EVENT_TRIM && event->kind != EVENT_UNTRACKED;
    uint64_t bytes = event->kind == EVENT_UNTRACKED ? event->untracked->bytes : has_range ? row->bytes : UNKNOWN;
    const struct field fields[] = {
        {"event", TEXT, .text = get_event_name(event)},
        {"process", NUMBER, process->index, NULL},
        {"rank", NUMBER, process->rank < 0 ? UNKNOWN : (uint64_t)process->rank, NULL},
        {"pid", NUMBER, process->pid, NULL},
        {"device", TEXT, .text = device ? device->name : NULL},
        {"time_us", NUMBER, event->time_us, NULL},
        {"address", HEX, has_range && !failed ? event->address : UNKNOWN, NULL},
        {"bytes", NUMBER, bytes, NULL},
        {"rows", NUMBER, row->origin.rows, NULL},
        {"cols", NUMBER, row->origin.cols, NULL},
        {"type", TEXT, .text = row->origin.type},
        {"tag", TEXT, .text = row->origin.tag},
        {"site", TEXT, .text = event->kind == EVENT_FREE ? event->site : row->origin.site},
        {"thread", NUMBER, event->thread, NULL},
        {"stream", HEX, event->async ? event->stream : UNKNOWN, NULL},
        {"live_bytes", NUMBER, device ? device->end.live_bytes : UNKNOWN, NULL},
        {"reserved_bytes", NUMBER, device ? known_or(event->reserved_bytes, device->end.reserved_bytes) : UNKNOWN,
         NULL},
        {"cause", TEXT, .text = failed ? event->failure->cause : NULL},
        {"kind", TEXT, .text = row->block ? row->block->kind : event->memory_kind},
    };
    if (exporter->format == EXPORT_CSV)
        write_csv(exporter, fields, VRAM_COUNT(fields));
    else
        write_json(exporter, fields, VRAM_COUNT(fields), row);
}
