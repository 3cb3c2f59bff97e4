#include "commands/logs.h"

#include "cli/format.h"
#include "cli/progress.h"
#include "cli/terminal.h"
#include "device/name.h"
#include "views/warnings.h"

#include <stdlib.h>

static struct text_list devices, ranks, tags, skipped_frames, allowed_leaks;
static int grouping = BY_DEFAULT;
static const char *step_mark;
static uint64_t warmup_steps;

const struct flag filter_flags[] = {
    {"--device", "NAME",
     "only this device: gpu:1, 1, cpu:0, pinned:0, managed:1 or a partition's name. May be repeated", .list = &devices},
    {"--rank", "N", "only this rank. May be repeated", .list = &ranks},
    {"--tag", "TAG", "only blocks with this tag; * and ? are wildcards. May be repeated", .list = &tags},
    {"--skip-frame", "TEXT",
     "where a log has call stacks, take the site from the caller of any frame that contains this text, such as your "
     "own wrapper's name. May be repeated",
     .list = &skipped_frames},
    {0},
};

const struct flag owner_flags[] = {
    {"--by", "site|tag|shape|stack|module", "what counts as one owner. By default: site and tag, or else shape",
     .choice = &grouping},
    {0},
};

const struct flag step_flags[] = {
    {"--step", "NAME", "the mark that begins a step; * and ? are wildcards. By default: the commonest",
     .text = &step_mark},
    {"--warmup", "N", "leave the first N steps out of growth", .count = &warmup_steps},
    {"--allow-leak", "PATTERN",
     "blocks with this tag, or from this site, file, function or library, are no leak; * and ? are wildcards. May be "
     "repeated",
     .list = &allowed_leaks},
    {0},
};

static struct patterns make_patterns(struct text_list list)
{
    return (struct patterns){list.items, list.count};
}

static void show_progress(uint64_t bytes_done, uint64_t bytes_total)
{
    progress_show("Reading", bytes_done, bytes_total);
}

/* A log has neither CUDA's ordinals nor other spellings than gpu:N. */
static const char *normalize_device_name(const char *device)
{
    struct vram_device_name name;
    if (!vram_parse_device_name(device, &name) || name.kind == VRAM_NAME_CUDA)
        return device;
    return format_string("%s:%d", vram_name_words[name.kind], name.number);
}

struct analysis_options options_from_flags(void)
{
    for (size_t i = 0; i < devices.count; i++)
        devices.items[i] = normalize_device_name(devices.items[i]);
    return (struct analysis_options){
        .by = (enum grouping)grouping,
        .devices = make_patterns(devices),
        .ranks = make_patterns(ranks),
        .tags = make_patterns(tags),
        .skipped_frames = make_patterns(skipped_frames),
        .allowed_leaks = make_patterns(allowed_leaks),
        .step_mark = step_mark,
        .warmup_steps = warmup_steps,
        .progress = show_progress,
    };
}

bool read_analysis(struct analysis *analysis, const struct analysis_options *options, char *const *paths,
                   size_t path_count)
{
    bool usable = analyze_logs(analysis, options, paths, path_count);
    progress_end();
    for (size_t i = 0; i < analysis->reading.notes.count; i++)
        print_error("%s", analysis->reading.notes.messages[i]);
    for (size_t i = 0; i < analysis->unmatched_filter_count; i++)
        print_error("%s %s matches nothing in the logs.", analysis->unmatched_filters[i].flag,
                    quote_shell_word(analysis->unmatched_filters[i].pattern));
    if (!usable) {
        print_error("%s", analysis->error);
        analysis_clear(analysis);
    }
    return usable;
}

void print_messages(struct messages messages)
{
    for (size_t i = 0; i < messages.count; i++)
        print_error("%s", messages.items[i]);
    free((void *)messages.items);
}

bool load_analysis(struct analysis *analysis, const struct analysis_options *options, char *const *paths,
                   size_t path_count)
{
    bool usable = read_analysis(analysis, options, paths, path_count);
    if (usable)
        print_messages(list_completeness_warnings(analysis));
    return usable;
}
