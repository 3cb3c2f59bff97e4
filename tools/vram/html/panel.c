#include "html/panel.h"

#include "analysis/arithmetic.h"
#include "cli/format.h"
#include "readers/function_name.h"
#include "readers/intern.h"
#include "util/memory.h"
#include "views/describe.h"

#include <stdlib.h>
#include <string.h>

enum { CALLERS_SHOWN = 4, MAX_LABEL_COLUMNS = 200, MIN_BAND_DIVISOR = 200 };

struct presence {
    const struct owner *owner;
    double weight; /* its mean bytes, half its most, and those at the peak and at the failure */
    size_t samples;
};

static int compare_by_weight(const void *a, const void *b)
{
    const struct presence *first = a, *second = b;
    int order = (first->weight < second->weight) - (first->weight > second->weight);
    return order ? order : compare_numbers(first->owner->index, second->owner->index);
}

static int compare_by_presence(const void *a, const void *b)
{
    const struct presence *first = a, *second = b;
    int order = compare_numbers(second->samples, first->samples);
    return order ? order : compare_by_weight(a, b);
}

static void add_state_weights(struct presence *presences, const struct state *state)
{
    for (size_t i = 0; i < state->usage_count; i++)
        presences[state->usages[i].owner->index].weight += (double)state->usages[i].bytes;
}

/* Long-lived owners go at the bottom, where the others' comings and goings do not shake their bands. */
static void select_bands(struct panel *panel)
{
    const struct device_analysis *device = panel->device;
    struct presence *presences = allocate_zeroed(device->owner_count, sizeof *presences);
    for (size_t i = 0; i < device->owner_count; i++)
        presences[i] = (struct presence){device->owners[i], (double)device->owners[i]->peak_bytes / 2, 0};
    for (size_t i = 0; i < device->sample_count; i++) {
        const struct sample *sample = &device->samples[i];
        for (size_t k = 0; k < sample->share_count; k++) {
            struct presence *presence = &presences[sample->shares[k].owner->index];
            presence->weight += (double)sample->shares[k].bytes / (double)device->sample_count;
            presence->samples++;
        }
    }
    add_state_weights(presences, &device->peak);
    add_state_weights(presences, &device->at_failure);

    size_t count = vram_min(device->owner_count, COLOR_COUNT);
    for (size_t i = 0; i < count; i++) { /* a full sort would take longer, with many owners */
        struct presence *heaviest = &presences[i], displaced = presences[i];
        for (size_t k = i + 1; k < device->owner_count; k++)
            heaviest = compare_by_weight(&presences[k], heaviest) < 0 ? &presences[k] : heaviest;
        presences[i] = *heaviest;
        *heaviest = displaced;
    }
    size_t visible = 0; /* a band too thin to see should not take one of the first colors */
    while (visible < count && presences[visible].weight * MIN_BAND_DIVISOR > (double)device->peak.live_bytes)
        visible++;
    qsort(presences, visible, sizeof *presences, compare_by_presence);
    for (size_t i = 0; i < count; i++)
        panel->bands[panel->band_count++] = presences[i].owner;
    free(presences);
}

/* Of each stretch it keeps the highest sample, those with the most reserved and outside, and the last. */
static void thin_samples(struct panel *panel)
{
    const struct sample *all = panel->device->samples;
    size_t count = panel->device->sample_count;
    size_t stretch = count <= panel->capacity.samples ? 1 : 2 * count / vram_max(panel->capacity.samples, 1) + 1;
    for (size_t first = 0; first < count; first += stretch) {
        size_t last = vram_min(first + stretch, count) - 1, highest = first, reserved_index = first,
               untracked_index = last;
        for (size_t i = first; i <= last; i++) {
            highest = all[i].live_bytes > all[highest].live_bytes ? i : highest;
            reserved_index = known_or(all[i].reserved_bytes, 0) > known_or(all[reserved_index].reserved_bytes, 0)
                                 ? i
                                 : reserved_index;
            untracked_index = known_or(all[i].untracked.bytes, 0) > known_or(all[untracked_index].untracked.bytes, 0)
                                  ? i
                                  : untracked_index;
        }
        reserved_index = all[reserved_index].reserved_bytes == all[highest].reserved_bytes ? highest : reserved_index;
        for (size_t i = first; i <= last; i++)
            if (i == 0 || i == highest || i == reserved_index || i == untracked_index || i == last)
                APPEND(panel->samples, panel->sample_count, &all[i]);
    }
}

struct panel panel_create(FILE *out, const struct analysis *analysis, const struct device_analysis *device,
                          struct panel_limits capacity)
{
    struct panel panel = {.out = out, .analysis = analysis, .device = device, .capacity = capacity};
    select_bands(&panel);
    thin_samples(&panel);
    return panel;
}

void panel_clear(struct panel *panel)
{
    free((void *)panel->samples);
}

int get_color(const struct panel *panel, const struct owner *owner)
{
    for (int band = 0; band < panel->band_count; band++)
        if (panel->bands[band] == owner)
            return band;
    return OTHERS_COLOR;
}

bool shows_reserved(const struct panel *panel)
{
    return get_displayed_reserved_bytes(panel->analysis, panel->device) != UNKNOWN;
}

static const char *strip_directories(const char *site)
{
    const char *slash = strrchr(site, '/');
    return slash && slash[1] ? slash + 1 : site;
}

const char *format_frame_label(const struct frame *frame)
{
    const char *location = frame->file ? place_of(frame) : frame->module;
    return clip_text(
        escape_text(frame->function && location
                        ? format_string("%s %s", shorten_function_name(frame->function), strip_directories(location))
                        : strip_directories(frame->text)),
        MAX_LABEL_COLUMNS);
}

struct display_label get_owner_label(const struct owner *owner)
{
    const struct origin *origin = &owner->origin;
    struct display_label label = {describe_owner(owner), NULL};
    if (origin->site) {
        label.title = escape_text(origin->tag ? origin->tag : strip_directories(origin->site));
        const char *site = format_site(origin->site, owner->function, owner->module);
        label.detail = strcmp(site, label.title) != 0 ? site : NULL;
    }
    for (size_t i = 1; i < vram_min(origin->depth, 1 + CALLERS_SHOWN); i++)
        label.detail = join_strings(i > 1 ? label.detail : NULL, ", ",
                                    format_string("from %s", escape_text(strip_directories(origin->frames[i]))));
    label.title = clip_text(label.title, MAX_LABEL_COLUMNS);
    label.detail = label.detail ? clip_text(label.detail, MAX_LABEL_COLUMNS) : NULL;
    return label;
}
