/* What the export formats share. An export has millions of rows, so these build no objects and retain no strings. */
#pragma once

#include "views/export.h"

/* An event, with what its block adds: a free has the size, shape and tag of the allocation that it ends. */
struct row {
    const struct event *event;
    const struct device_analysis *device; /* NULL for a mark */
    const struct block *block;            /* NULL unless a block was allocated or freed */
    struct origin origin;
    uint64_t bytes;
};

void write_text(struct exporter *exporter, const char *text);
void write_decimal(struct exporter *exporter, uint64_t number);
void write_hex(struct exporter *exporter, uint64_t number); /* with 0x */

/* Interned or constant text as a string of the exporter's format. */
void write_quoted(struct exporter *exporter, const char *raw);

void write_record(struct exporter *exporter, const struct row *row); /* CSV and JSON Lines */
void write_trace_events(struct exporter *exporter, const struct row *row);
void end_trace(struct exporter *exporter);
