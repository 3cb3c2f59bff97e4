/* The table of one device's owners. */
#include "analysis/arithmetic.h"
#include "cli/format.h"
#include "html/panel.h"
#include "util/memory.h"
#include "views/describe.h"

#include <stdlib.h>

enum { CALLERS_SHOWN = 5, OWNERS_WITH_CALLERS = 20 };
enum { AT_PEAK, AT_FAILURE, AT_END, SNAPSHOT_COUNT };

struct owner_row {
    const struct owner *owner;
    uint64_t bytes[SNAPSHOT_COUNT];

    const struct callers *callers; /* at the first of those states that it has any */
};

static uint64_t get_max_usage(const struct owner_row *row)
{
    return vram_max(row->bytes[AT_PEAK], vram_max(row->bytes[AT_FAILURE], row->bytes[AT_END]));
}

static int compare_owner_rows(const void *a, const void *b)
{
    const struct owner_row *first = a, *second = b;
    int order = compare_numbers(get_max_usage(second), get_max_usage(first));
    order = order ? order : compare_numbers(second->owner->peak_bytes, first->owner->peak_bytes);
    return order ? order : compare_numbers(first->owner->index, second->owner->index);
}

/* The caller frees the array. */
static struct owner_row *list_owner_rows(const struct device_analysis *device)
{
    const struct state *states[SNAPSHOT_COUNT] = {&device->peak, &device->at_failure, get_end_state(device)};

    struct owner_row *rows = allocate_zeroed(device->owner_count, sizeof *rows);
    for (size_t i = 0; i < device->owner_count; i++)
        rows[i].owner = device->owners[i];
    for (size_t snapshot = 0; snapshot < SNAPSHOT_COUNT; snapshot++) {
        for (size_t i = 0; i < states[snapshot]->usage_count; i++) {
            const struct owner_usage *usage = &states[snapshot]->usages[i];
            struct owner_row *row = &rows[usage->owner->index];
            row->bytes[snapshot] = usage->bytes;
            row->callers = row->callers || !usage->callers.count ? row->callers : &usage->callers;
        }
    }
    qsort(rows, device->owner_count, sizeof *rows, compare_owner_rows);
    return rows;
}

static void write_callers(FILE *out, const struct callers *callers)
{
    uint64_t rest_bytes = 0;
    html(out, "<ul class=\"callers\">");
    for (size_t i = 0; i < callers->count; i++) {
        const struct caller *caller = &callers->items[i];
        if (i >= CALLERS_SHOWN) {
            rest_bytes += caller->bytes;
            continue;
        }
        html(out, "<li><span>%s</span> from %s", format_size(caller->bytes), format_frame_label(caller->frame));
        if (caller->callers.count)
            write_callers(out, &caller->callers);
        html(out, "</li>");
    }
    if (rest_bytes)
        html(out, "<li><span>%s</span> from %s</li>", format_size(rest_bytes),
             format_quantity(callers->count - CALLERS_SHOWN, "other caller"));
    html(out, "</ul>");
}

static void write_owner_row(const struct panel *panel, const struct owner_row *row, bool with_callers)
{
    const struct device_analysis *device = panel->device;
    const struct owner *owner = row->owner;
    struct display_label label = get_owner_label(owner);
    FILE *out = panel->out;
    html(out, "<tr><td class=\"owner c%d\"><b>%s</b> <small>%s</small>", get_color(panel, owner), label.title,
         text_or_empty(label.detail));
    if (with_callers && row->callers)
        write_callers(out, row->callers);
    html(out, "</td>");
    write_bar_cell(out, row->bytes[AT_PEAK], device->peak.live_bytes, format_size);
    if (device->first_failure)
        write_number_cell(out, row->bytes[AT_FAILURE], format_size);
    write_number_cell(out, row->bytes[AT_END], format_size);
    /* A shape that was counted with others of its size has only these states to its name. */
    bool is_counted = owner->allocations || owner->peak_bytes;
    write_number_cell(out, is_counted ? owner->peak_bytes : UNKNOWN, format_size);
    write_number_cell(out, is_counted ? owner->allocations : UNKNOWN, format_count);
    write_number_cell(out, is_counted ? owner->short_lived : UNKNOWN, format_count);
    html(out, "</tr>\n");
}

void write_owners(const struct panel *panel)
{
    const struct device_analysis *device = panel->device;
    const char *headings[10] = {"Owner", ">At the peak"};
    size_t count = 2;
    if (device->first_failure)
        headings[count++] = ">At the failure";
    headings[count++] = format_string(">%s", get_end_label(device));
    headings[count++] = ">Own peak";
    headings[count++] = ">Blocks";
    headings[count++] = ">Short-lived";

    struct owner_row *rows = list_owner_rows(device);
    size_t shown = vram_min(device->owner_count, panel->capacity.rows);
    open_card(
        panel->out, "Owners",
        format_string("Short-lived blocks were freed within %d events, and may be worth keeping.", SHORT_LIFE_EVENTS));
    open_table(panel->out, "owners", headings);
    for (size_t i = 0; i < shown; i++)
        write_owner_row(panel, &rows[i], i < OWNERS_WITH_CALLERS);
    close_table(panel->out, device->owner_count - shown, "smaller owner");
    html(panel->out, "</section>\n");
    free(rows);
}
