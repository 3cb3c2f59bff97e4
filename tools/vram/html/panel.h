/* What the parts of the page share: the size limits, and one device's panel with its owners' colors. */
#pragma once

#include "html/markup.h"
#include "views/model.h"

/* The most of each thing, for one panel. */
struct panel_limits {
    size_t samples;
    size_t rows;
    size_t map_pieces;
    size_t marks;
    size_t stacks;
};

enum { COLOR_COUNT = 9, OTHERS_COLOR = COLOR_COUNT }; /* the classes c0 to c9 of page.css */

struct panel {
    FILE *out;
    const struct analysis *analysis;
    const struct device_analysis *device;
    struct panel_limits capacity;
    const struct owner *bands[COLOR_COUNT]; /* from the bottom of the stack up. An owner's color is its index here */
    int band_count;
    const struct sample **samples; /* thinned, with the highest of each stretch kept */
    size_t sample_count;
};

struct panel panel_create(FILE *out, const struct analysis *analysis, const struct device_analysis *device,
                          struct panel_limits capacity);
void panel_clear(struct panel *panel);

int get_color(const struct panel *panel, const struct owner *owner);
bool shows_reserved(const struct panel *panel);

/* An owner's name in two printable parts. `detail` may be NULL. */
struct display_label {
    const char *title;
    const char *detail;
};

struct display_label get_owner_label(const struct owner *owner);
const char *format_frame_label(const struct frame *frame); /* "solve solver.c:41" */

void write_timeline(const struct panel *panel);
void write_timeline_data(const struct panel *panel, uint64_t start, uint64_t span, uint64_t top_bytes);
void write_sparkline(const struct panel *panel, uint64_t top_bytes);
void write_untracked_chart(const struct panel *panel);
void write_flame_graph(const struct panel *panel);
void write_maps(const struct panel *panel);
void write_owners(const struct panel *panel);
