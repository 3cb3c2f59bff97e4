#include "cli/format.h"
#include "util/table.h"
#include "views/export_parts.h"
#include "views/json.h"

struct quoted_text {
    const char *raw;
    char *quoted;
    UT_hash_handle hh;
};

void write_text(struct exporter *exporter, const char *text)
{
    fputs_unlocked(text, exporter->stream);
}

VRAM_INLINE void write_digits(struct exporter *exporter, uint64_t number, unsigned base)
{
    char digits[24], *first = digits + sizeof digits;
    do
        *--first = "0123456789abcdef"[number % base];
    while (number /= base);
    fwrite_unlocked(first, 1, (size_t)(digits + sizeof digits - first), exporter->stream);
}

void write_decimal(struct exporter *exporter, uint64_t number)
{
    write_digits(exporter, number, 10);
}

void write_hex(struct exporter *exporter, uint64_t number)
{
    write_text(exporter, "0x");
    write_digits(exporter, number, 16);
}

/* A spreadsheet runs a cell that starts like a formula, even in quotes, unless an apostrophe comes first. One that
 * splits on semicolons may do so inside quotes, so what follows one is a cell too. */
static void quote_for_csv(FILE *stream, const char *raw)
{
    const char *text = escape_text(raw);
    bool needs_quotes = strpbrk(text, ",;\" ") != NULL;
    if (needs_quotes)
        fputc('"', stream);
    for (const char *at = text; *at; at++) {
        bool starts_cell = at == text || at[-1] == ';';
        if (starts_cell && strspn(at + strspn(at, " \""), "=+-@"))
            fputc('\'', stream);
        if (*at == '"')
            fputc('"', stream);
        fputc(*at, stream);
    }
    if (needs_quotes)
        fputc('"', stream);
}

static char *quote_text(enum export_format format, const char *raw)
{
    char *quoted;
    size_t length;
    FILE *stream = open_memstream(&quoted, &length);
    if (!stream)
        exit_out_of_memory();
    if (format == EXPORT_CSV)
        quote_for_csv(stream, raw);
    else
        json_write(stream, json_text(raw), JSON_COMPACT);
    if (fclose(stream) != 0)
        exit_out_of_memory();
    return quoted;
}

void write_quoted(struct exporter *exporter, const char *raw)
{
    struct quoted_text *text;
    HASH_FIND(hh, exporter->quoted, &raw, sizeof raw, text);
    if (!text) {
        text = allocate_zeroed(1, sizeof *text);
        *text = (struct quoted_text){.raw = raw, .quoted = quote_text(exporter->format, raw)};
        HASH_ADD(hh, exporter->quoted, raw, sizeof raw, text);
    }
    write_text(exporter, text->quoted);
}

void export_event(void *context, const struct event *event, const struct device_analysis *device,
                  const struct block *block)
{
    struct exporter *exporter = context;
    struct row row = {event, device, block, .bytes = block ? block->bytes : event->bytes};
    row.origin = block ? block->origin
                       : (struct origin){event->site,
                                         event->tag,
                                         event->stack ? event->stack->frames : NULL,
                                         event->stack ? event->stack->depth : 0,
                                         event->type,
                                         event->rows,
                                         event->cols,
                                         NULL};
    if (exporter->format == EXPORT_PERFETTO)
        write_trace_events(exporter, &row);
    else
        write_record(exporter, &row);
    exporter->events++;
}

static void free_quoted(struct quoted_text *text)
{
    free(text->quoted);
    free(text);
}

void export_finish(struct exporter *exporter, bool whole)
{
    if (whole && exporter->format == EXPORT_PERFETTO)
        end_trace(exporter);
    TABLE_CLEAR(exporter->quoted, free_quoted);
    free(exporter->clocks_us);
}
