#include "views/chart.h"

#include "analysis/arithmetic.h"
#include "cli/format.h"
#include "cli/terminal.h"
#include "views/describe.h"

#include <string.h>

enum { ROWS = 6, UNTRACKED_ROWS = 4, LABEL_WIDTH = 10, MAX_COLUMNS = 84, EIGHTHS = 8 };

struct glyphs {
    const char *live[EIGHTHS + 1];
    const char *reserved, *side, *tick, *corner, *axis, *mark, *failure;
};

static const struct glyphs unicode = {{" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"}, "░", "│", "┤", "└", "─", "┬", "×"};
static const struct glyphs ascii = {{" ", "_", "_", "_", "=", "=", "#", "#", "#"}, ".", "|", "+", "+", "-", "'", "X"};

struct chart {
    const struct device_analysis *device;
    const struct glyphs *glyphs;
    uint64_t start, end, top_bytes;
    bool shows_reserved;
    bool shows_untracked; /* which is drawn as the live bytes are */
    size_t rows;
    size_t width;
    struct chart_column {
        uint64_t live_bytes, reserved_bytes;
        bool marked, failed;
    } columns[MAX_COLUMNS];
};

static size_t get_column_index(const struct chart *chart, struct timestamp when)
{
    uint64_t offset = vram_min(saturating_subtract(get_timeline_position(chart->device, when), chart->start),
                               chart->end - chart->start);
    return vram_min((size_t)((long double)offset * chart->width / ((long double)(chart->end - chart->start) + 1)),
                    chart->width - 1);
}

/* A column shows the most that it saw, so that no peak falls between two. */
static void fill_columns(struct chart *chart)
{
    const struct device_analysis *device = chart->device;
    for (size_t i = 0; i < device->sample_count; i++) {
        const struct sample *sample = &device->samples[i];
        size_t first = get_column_index(chart, sample->when);
        size_t end = i + 1 < device->sample_count ? get_column_index(chart, sample[1].when) : chart->width;
        for (size_t x = first; x < vram_max(end, first + 1); x++) {
            struct chart_column *column = &chart->columns[x];
            column->live_bytes = vram_max(
                column->live_bytes, chart->shows_untracked ? known_or(sample->untracked.bytes, 0) : sample->live_bytes);
            column->reserved_bytes = vram_max(column->reserved_bytes, known_or(sample->reserved_bytes, 0));
        }
    }
    for (size_t i = 0; i < device->failures_listed; i++)
        chart->columns[get_column_index(chart, device->failures[i].when)].failed = true;
    for (size_t i = 0; device->mark_count <= chart->width / 2 && i < device->marks_listed; i++)
        chart->columns[get_column_index(chart, device->marks[i].when)].marked = true;
}

/* Anything above zero shows. */
static size_t get_row_eighths(const struct chart *chart, uint64_t bytes, size_t row)
{
    size_t eighths = (size_t)((double)bytes / (double)chart->top_bytes * (double)(chart->rows * EIGHTHS) + 0.5);
    return vram_min(saturating_subtract(vram_max(eighths, bytes > 0), row * EIGHTHS), EIGHTHS);
}

static const char *get_cell_glyph(const struct chart *chart, const struct chart_column *column, size_t row)
{
    size_t live = get_row_eighths(chart, column->live_bytes, row);
    size_t reserved = get_row_eighths(chart, column->reserved_bytes, row);
    if (live)
        return apply_style(STYLE_ACCENT, chart->glyphs->live[live]);
    return chart->shows_reserved && reserved >= EIGHTHS / 2 ? apply_style(STYLE_DIM, chart->glyphs->reserved) : NULL;
}

static void print_row(const struct chart *chart, size_t row)
{
    bool labelled = (row + 1) % (chart->rows / 2) == 0;
    const char *label = !labelled ? "" : format_size(row + 1 == chart->rows ? chart->top_bytes : chart->top_bytes / 2);
    printf("  %*s %s", LABEL_WIDTH, label,
           apply_style(STYLE_DIM, labelled ? chart->glyphs->tick : chart->glyphs->side));
    int blanks = 0;
    for (size_t x = 0; x < chart->width; x++) {
        const char *glyph = get_cell_glyph(chart, &chart->columns[x], row);
        if (glyph)
            printf("%*s%s", blanks, "", glyph);
        blanks = glyph ? 0 : blanks + 1;
    }
    putchar('\n');
}

static void print_axis(const struct chart *chart)
{
    const struct glyphs *glyphs = chart->glyphs;
    bool any_marked = false;
    printf("  %*s %s", LABEL_WIDTH, "0", apply_style(STYLE_DIM, glyphs->corner));
    for (const struct chart_column *column = chart->columns; column < chart->columns + chart->width; column++) {
        const char *line = apply_style(STYLE_DIM, column->marked ? glyphs->mark : glyphs->axis);
        fputs(column->failed ? apply_style(STYLE_BAD, glyphs->failure) : line, stdout);
        any_marked |= column->marked;
    }

    const char *key = format_string("%s %s", apply_style(STYLE_ACCENT, glyphs->live[EIGHTHS]),
                                    chart->shows_untracked ? "outside" : "live");
    if (chart->shows_reserved)
        key = format_string("%s  %s reserved", key, apply_style(STYLE_DIM, glyphs->reserved));
    if (any_marked)
        key = format_string("%s  %s mark", key, apply_style(STYLE_DIM, glyphs->mark));
    if (chart->device->failure_count)
        key = format_string("%s  %s failure", key, apply_style(STYLE_BAD, glyphs->failure));
    const char *start = format_position(chart->device, chart->start), *end = format_position(chart->device, chart->end);
    int spare =
        (int)vram_max(saturating_subtract(chart->width, strlen(start) + get_display_width(key) + strlen(end)), 2);
    printf("\n%*s%s%*s%s%*s%s\n", LABEL_WIDTH + 4, "", start, spare / 2, "", key, spare - spare / 2, "", end);
}

static void draw_chart(struct chart chart)
{
    const struct device_analysis *device = chart.device;
    if (device->sample_count < 2 || !chart.top_bytes)
        return;
    bool starts_late = device->older_blocks || device->process->starts_mid_run;
    chart.glyphs = terminal_has_unicode() ? &unicode : &ascii;
    chart.start = starts_late ? get_timeline_position(device, device->samples[0].when) : !device->timed;
    chart.end = vram_max(chart.start, get_timeline_position(device, device->end.when));
    chart.width = vram_min(terminal_get_width() - LABEL_WIDTH - 5, MAX_COLUMNS);
    fill_columns(&chart);
    putchar('\n');
    for (size_t row = chart.rows; row-- > 0;)
        print_row(&chart, row);
    print_axis(&chart);
}

void print_chart(const struct analysis *analysis, const struct device_analysis *device)
{
    uint64_t reserved_bytes = get_displayed_reserved_bytes(analysis, device);
    if (device->peak.live_bytes)
        draw_chart((struct chart){.device = device,
                                  .top_bytes = max_known(device->peak.live_bytes, reserved_bytes),
                                  .shows_reserved = reserved_bytes != UNKNOWN,
                                  .rows = ROWS});
}

void print_untracked_chart(const struct device_analysis *device)
{
    draw_chart((struct chart){.device = device,
                              .top_bytes = known_or(device->untracked.peak.bytes, 0),
                              .shows_untracked = true,
                              .rows = UNTRACKED_ROWS});
}
