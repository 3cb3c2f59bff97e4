#include "html/page.h"

#include "analysis/arithmetic.h"
#include "cli/format.h"
#include "html/embedded.h"
#include "html/summary.h"
#include "util/memory.h"

#include "views/warnings.h"
#include "vram.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_PAGE_BYTES = 4500 * 1000,
    MAX_BUCKETS = 2048,
    MIN_BUCKETS = 128,
    BUCKETS_FOR_ALL_LOGS = 16 * MAX_BUCKETS,
    OWNERS_PER_SAMPLE = 24,
    MAX_PANELS = 16,
    MAX_STACKS = 20000,
    MAX_OVERVIEW_ROWS = 2048,
    MAX_MESSAGES = 20,
};

struct page {
    const struct analysis *analysis;
    const char *logs;
    const struct device_analysis **devices; /* those that most need attention first */
    unsigned halvings;                      /* of all the detail, so that it fits */
};

static size_t count_files(const char *path)
{
    DIR *directory = opendir(path);
    size_t count = 0;
    for (const struct dirent *entry; directory && (entry = readdir(directory));)
        count += entry->d_name[0] != '.';
    if (directory)
        closedir(directory);
    return vram_max(count, 1);
}

void prepare_for_page(struct analysis_options *options, char *const *paths, size_t path_count)
{
    size_t files = 0;
    for (size_t i = 0; i < path_count; i++)
        files += count_files(paths[i]);
    options->timeline_buckets = vram_max(vram_min(BUCKETS_FOR_ALL_LOGS / vram_max(files, 1), MAX_BUCKETS), MIN_BUCKETS);
    options->timeline_owners = OWNERS_PER_SAMPLE;
    options->keep_maps = true;
}

static size_t scale_limit(const struct page *page, size_t most, size_t least)
{
    return vram_max(most >> page->halvings, least);
}

static void write_messages(FILE *out, const char *kind, const char *const *messages, size_t count)
{
    if (!count)
        return;
    html(out, "<ul class=\"%s\">", kind);
    for (size_t i = 0; i < vram_min(count, MAX_MESSAGES); i++)
        html(out, "<li>%s</li>\n", messages[i]);
    if (count > MAX_MESSAGES)
        html(out, "<li>The text report has %s more.</li>", format_count(count - MAX_MESSAGES));
    html(out, "</ul>\n");
}

static void write_message_list(FILE *out, const char *kind, struct messages messages)
{
    write_messages(out, kind, messages.items, messages.count);
    free((void *)messages.items);
}

/* The first panel has the same limits as all the others together. */
static void write_panel(FILE *out, const struct page *page, size_t index, size_t panel_count)
{
    const struct device_analysis *device = page->devices[index];
    size_t sharers = index ? panel_count - 1 : 1;
    struct panel_limits capacity = {.samples = scale_limit(page, 2 * (size_t)MAX_BUCKETS / sharers, 16),
                                    .rows = scale_limit(page, 1000 / sharers, 10),
                                    .map_pieces = scale_limit(page, 3000 / sharers, 50),
                                    .marks = scale_limit(page, (size_t)MAX_LISTED_MARKS / sharers, 10),
                                    .stacks = scale_limit(page, MAX_STACKS / sharers, 10)};
    const char *process = has_several_processes(page->analysis) ? describe_process(device->process) : NULL;
    struct panel panel = panel_create(out, page->analysis, device, capacity);
    html(out, "<article class=\"panel\" id=\"device-%zu\"><h2>%s <small>%s</small></h2>\n", index,
         format_device_title(page->analysis, device),
         text_or_empty(join_strings(describe_gpu(device), " \u00B7 ", process)));
    write_device_facts(&panel);
    write_timeline(&panel);
    write_untracked_chart(&panel);
    write_flame_graph(&panel);
    write_maps(&panel);
    write_failures(&panel);
    write_report_table(out, build_growth_table(device, capacity.rows));
    if (device->owner_count)
        write_owners(&panel);
    write_report_table(out, build_size_table(device));
    html(out, "</article>\n");
    panel_clear(&panel);
}

static void write_main(FILE *out, const struct page *page)
{
    const struct analysis *analysis = page->analysis;
    size_t panel_count = vram_min(analysis->device_count, scale_limit(page, 2 * (size_t)MAX_PANELS, 1));
    panel_count = vram_min(panel_count, MAX_PANELS);
    write_diagnosis(out, analysis);
    write_message_list(out, "warnings", list_warnings(analysis));
    write_messages(out, "warnings", analysis->reading.notes.messages, analysis->reading.notes.count);
    if (analysis->device_count > 1)
        write_overview(out, analysis, page->devices, panel_count, scale_limit(page, MAX_OVERVIEW_ROWS, 1));
    for (size_t i = 0; i < panel_count; i++)
        write_panel(out, page, i, panel_count);
    write_message_list(out, "notes", list_log_limitations(analysis));
}

static void write_part(FILE *out, const struct page *page, const char *name)
{
    if (strcmp(name, "logs") == 0)
        html(out, "%s", page->logs);
    else if (strcmp(name, "subtitle") == 0)
        html(out, "%s", describe_scope(page->analysis));
    else if (strcmp(name, "version") == 0)
        html(out, "%s", vram_version());
    else if (strcmp(name, "style") == 0)
        fprintf(out, "%s%s%s", page_css, timeline_css, flame_css);
    else if (strcmp(name, "script") == 0)
        fprintf(out, "%s%s%s", timeline_js, flame_js, page_js);
    else
        write_main(out, page);
}

/* Fills in each {{name}} of page.html. The caller frees the text. */
static char *render_page(const struct page *page, size_t *length)
{
    char *text = NULL;
    FILE *out = open_memstream(&text, length);
    if (!out)
        exit_out_of_memory();
    const char *rest = page_html;
    for (const char *open; (open = strstr(rest, "{{"));) {
        fwrite(rest, 1, (size_t)(open - rest), out);
        const char *name = format_string("%.*s", (int)strcspn(open + 2, "}"), open + 2);
        write_part(out, page, name);
        rest = open + strlen(name) + strlen("{{}}");
    }
    fputs(rest, out);
    if (fclose(out) != 0)
        exit_out_of_memory();
    return text;
}

void write_page(FILE *stream, const struct analysis *analysis, const char *logs)
{
    enum { MAX_HALVINGS = 12 };
    struct page page = {analysis, logs, list_devices_by_urgency(analysis), 0};
    size_t length;
    char *text = render_page(&page, &length);
    while (length > MAX_PAGE_BYTES && page.halvings++ < MAX_HALVINGS) {
        free(text);
        text = render_page(&page, &length);
    }
    fwrite(text, 1, length, stream);
    free(text);
    free((void *)page.devices);
}
