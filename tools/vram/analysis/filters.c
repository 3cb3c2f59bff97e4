#include "analysis/filters.h"

#include "analysis/origins.h"
#include "readers/function_name.h"
#include "util/memory.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool matches_pattern(const char *pattern, const char *text)
{
    return text && (strcmp(pattern, text) == 0 || fnmatch(pattern, text, 0) == 0);
}

bool matches_any(const struct patterns *patterns, const char *text)
{
    for (size_t i = 0; i < patterns->count; i++)
        if (matches_pattern(patterns->items[i], text))
            return true;
    return false;
}

bool is_rank_selected(const struct analysis_options *options, int rank)
{
    if (!options->ranks.count || rank < 0)
        return !options->ranks.count;
    char number[16];
    snprintf(number, sizeof number, "%d", rank);
    return matches_any(&options->ranks, number);
}

bool is_device_selected(const struct analysis_options *options, const struct device_analysis *device)
{
    const struct patterns *devices = &options->devices;
    return !devices->count || matches_any(devices, device->name) || matches_any(devices, device->label.partition) ||
           (device->kind == DEVICE_GPU && matches_any(devices, device->name + strlen("gpu:")));
}

/* "util.c" and "flow/util.c" both name "/src/flow/util.c". Only a pattern with a slash looks at directories, or
 * "init_*" would take in all of /home/init_study. */
static bool matches_path(const char *pattern, const char *path)
{
    for (const char *slash; path; path = slash ? slash + 1 : NULL) {
        slash = strchr(path, '/');
        if ((!slash || strchr(pattern, '/')) && matches_pattern(pattern, path))
            return true;
    }
    return false;
}

static bool matches_site(const char *pattern, const char *site)
{
    const char *colon = site ? strrchr(site, ':') : NULL;
    char *file = colon ? allocate_formatted("%.*s", (int)(colon - site), site) : NULL;
    bool found = matches_path(pattern, site) || matches_path(pattern, file);
    free(file);
    return found;
}

/* The program is in every stack, and often shares its name with a tag or a function. */
static bool matches_library(const char *pattern, const char *module)
{
    return module && strstr(basename(module), ".so") && matches_path(pattern, module);
}

static bool matches_function(const char *pattern, const char *function)
{
    if (!function)
        return false;
    const char *name = shorten_function_name(function);
    bool found = strcmp(pattern, function) == 0 || matches_pattern(pattern, name);
    for (const char *scope = name; !found && (scope = strstr(scope, "::"));)
        found = matches_pattern(pattern, scope += strlen("::"));

    return found;
}

/* A frame with no file has its module and offset for a location, which must be named in full. */
static bool matches_frame(const char *pattern, const struct frame *frame)
{
    const char *location = frame->text + (frame->function ? strlen(shorten_function_name(frame->function)) : 0);
    location += *location == ' ';
    return strcmp(pattern, frame->text) == 0 || matches_function(pattern, frame->function) ||
           ((frame->file || strstr(pattern, "+0x")) && matches_site(pattern, location)) ||
           matches_library(pattern, frame->module);
}

bool matches_origin(const struct patterns *patterns, const struct origin *origin)
{
    const struct call_path *path = origin->path ? origin->path : &(struct call_path){0};
    bool found = false;
    for (size_t i = 0; !found && i < patterns->count; i++) {
        const char *pattern = patterns->items[i];
        found = matches_pattern(pattern, origin->tag) || matches_site(pattern, origin->site) ||
                matches_function(pattern, path->function) || matches_library(pattern, path->module);
        for (size_t depth = get_user_depth(origin); !found && path->details && depth-- > 0;)
            found = matches_frame(pattern, path->details[depth]);
    }
    return found;
}

void record_tag_match(const struct patterns *tags, bool *tags_seen, const char *tag)
{
    for (size_t i = 0; i < tags->count; i++)
        tags_seen[i] = tags_seen[i] || matches_pattern(tags->items[i], tag);
}

static bool matches_any_device(const struct analysis *analysis, const struct analysis_options *filter)
{
    for (size_t i = 0; i < analysis->device_count; i++)
        if (is_rank_selected(filter, analysis->devices[i]->process->rank) &&
            is_device_selected(filter, analysis->devices[i]))
            return true;
    return false;
}

static void add_unmatched(struct analysis *analysis, const char *flag, const char *pattern)
{
    APPEND(analysis->unmatched_filters, analysis->unmatched_filter_count, ((struct filter){flag, pattern}));
}

void find_unmatched_filters(struct analysis *analysis, const bool *tags_seen)
{
    const struct analysis_options *options = &analysis->options;
    for (size_t i = 0; i < options->ranks.count; i++)
        if (!matches_any_device(analysis, &(struct analysis_options){.ranks = {options->ranks.items + i, 1}}))
            add_unmatched(analysis, "--rank", options->ranks.items[i]);
    for (size_t i = 0; i < options->devices.count; i++)
        if (!matches_any_device(analysis, &(struct analysis_options){.devices = {options->devices.items + i, 1}}))
            add_unmatched(analysis, "--device", options->devices.items[i]);
    for (size_t i = 0; i < options->tags.count; i++)
        if (!tags_seen[i])
            add_unmatched(analysis, "--tag", options->tags.items[i]);
}
