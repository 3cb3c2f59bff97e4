#include "analysis/arithmetic.h"
#include "analysis/difference.h"
#include "cli/format.h"
#include "cli/table.h"
#include "commands/logs.h"
#include "views/describe.h"
#include "views/report.h"
#include "views/usage_table.h"
#include "views/warnings.h"

enum { TEXT_ROWS = 10 };

static uint64_t top = UNKNOWN;
static bool as_json;

static const struct flag diff_flags[] = {
    {"--json", NULL, "print JSON", .on = &as_json},
    {"--top", "N", "owners to list for each device; 0 for all", .count = &top},
    {0},
};

enum { PEAK, RESERVED, LIVE_AT_END, CALLS, FAILURES, MEASURES };

static const struct {
    const char *label;
    const char *key;
    bool is_size;
} measures[MEASURES] = {
    [PEAK] = {"Peak", "peak_live_bytes", true},
    [RESERVED] = {"Reserved", "peak_reserved_bytes", true},
    [LIVE_AT_END] = {"Live at end", "live_at_end_bytes", true},
    [CALLS] = {"Allocations", "allocations", false},
    [FAILURES] = {"Failures", "failure_count", false},
};

static uint64_t get_measure(const struct device_analysis *device, size_t measure)
{
    const uint64_t metrics[MEASURES] = {
        [PEAK] = device->peak.live_bytes,
        [RESERVED] = get_peak_reserved_bytes(device),
        [LIVE_AT_END] = device->end.live_bytes,
        [CALLS] = device->allocations,
        [FAILURES] = device->failure_count + device->earlier_failures,
    };
    return metrics[measure];
}

static void get_measure_pair(size_t measure, const struct device_difference *difference, uint64_t out[SIDES])
{
    for (size_t side = 0; side < SIDES; side++)
        out[side] = difference->devices[side] ? get_measure(difference->devices[side], measure) : 0;
}

static const char *format_amount(uint64_t amount, bool is_size)
{
    return amount == UNKNOWN ? "?" : is_size ? format_size(amount) : format_count(amount);
}

/* NULL if there is none, so that changes stand out. */
static const char *format_change_cell(const uint64_t metric[SIDES], bool is_size)
{
    if (metric[OLD] == metric[NEW] || metric[OLD] == UNKNOWN || metric[NEW] == UNKNOWN)
        return NULL;
    bool rose = metric[NEW] > metric[OLD];
    return format_string("%c%s", rose ? '+' : '-',
                         format_amount(rose ? metric[NEW] - metric[OLD] : metric[OLD] - metric[NEW], is_size));
}

static void print_totals(const struct device_difference *difference)
{
    struct table table = {.columns = {{.heading = NULL},
                                      {"Old", .right = true},
                                      {"New", .right = true},
                                      {"Change", true, STYLE_BOLD},
                                      {NULL, .right = true}},
                          .indent = 2};
    for (size_t measure = 0; measure < MEASURES; measure++) {
        bool is_size = measures[measure].is_size;
        uint64_t metric[SIDES];
        get_measure_pair(measure, difference, metric);
        const char *change = format_change_cell(metric, is_size), *share = NULL;
        if (change && metric[OLD])
            share = format_string(
                "%c%s", *change,
                format_percent(vram_max(metric[NEW], metric[OLD]) - vram_min(metric[NEW], metric[OLD]), metric[OLD]));
        if (metric[OLD] != UNKNOWN || metric[NEW] != UNKNOWN)
            TABLE_ROW(&table, measures[measure].label, format_amount(metric[OLD], is_size),
                      format_amount(metric[NEW], is_size), change, share);
    }
    table_print(&table);
}

static const struct owner *get_latest_owner(const struct owner_difference *pair)
{
    return pair->owners[pair->owners[NEW] ? NEW : OLD];
}

static const char *describe_history(const struct owner_difference *pair)
{
    if (!pair->owners[OLD] || !pair->owners[NEW])
        return pair->owners[NEW] ? "new" : "gone";
    const char *old_site = pair->owners[OLD]->origin.site;
    return old_site == pair->owners[NEW]->origin.site ? NULL : format_string("was %s", escape_text(old_site));
}

static void add_row(struct table *table, const struct owner_difference *pair, const char *name, const char *history)
{
    TABLE_ROW(table, format_change_cell(pair->metrics[AT_PEAK_BYTES], true),
              format_change_cell(pair->metrics[AT_END_BYTES], true),
              format_change_cell(pair->metrics[ALLOCATIONS], false), name, history);
}

static void add_grown_caller(struct table *table, const struct owner_difference *pair)
{
    enum metric metric = get_change(pair->metrics[AT_PEAK_BYTES]) > 0 ? AT_PEAK_BYTES : AT_END_BYTES;
    struct call_chain callers = find_top_grown_callers(pair, metric);
    const char *change = format_size_change((int64_t)callers.bytes);
    for (size_t i = 0; i < callers.length; i++) {
        const char *cell = i + 1 == callers.length ? change : NULL;
        TABLE_ROW(table, metric == AT_PEAK_BYTES ? cell : NULL, metric == AT_END_BYTES ? cell : NULL, NULL,
                  format_string("%*sfrom %s", 2 * (int)(i + 1), "", escape_text(callers.frames[i]->text)));
    }
}

static size_t get_row_count(const struct device_difference *difference)
{
    return vram_min(difference->changed_count, get_row_limit(top, as_json ? JSON_OWNERS : TEXT_ROWS));
}

static void print_owners(const struct device_difference *difference)
{
    struct table table = {.columns = {{"At peak", .right = true},
                                      {"At end", .right = true},
                                      {"Allocations", .right = true},
                                      {.heading = "Owner"},
                                      {NULL, false, STYLE_DIM}},
                          .indent = 4};
    struct owner_difference rest = {0};
    size_t shown = get_row_count(difference);
    for (size_t i = 0; i < difference->changed_count; i++) {
        const struct owner_difference *pair = &difference->changed[i];
        if (i < shown) {
            add_row(&table, pair, format_owner_name(get_latest_owner(pair)), describe_history(pair));
            add_stack_rows(&table, get_latest_owner(pair));
            add_grown_caller(&table, pair);
            continue;
        }
        for (size_t metric = 0; metric < METRIC_COUNT; metric++)
            for (size_t side = 0; side < SIDES; side++)
                rest.metrics[metric][side] += pair->metrics[metric][side];
    }
    if (shown < difference->changed_count)
        add_row(&table, &rest, format_string("(%s more)", format_count(difference->changed_count - shown)), NULL);
    print_section_heading(shown ? "Changes by owner" : "No owner changed.");
    table_print(&table);
}

static void print_differences(const struct analysis runs[SIDES], const struct device_difference *differences,
                              size_t count)
{
    for (const struct device_difference *difference = differences; difference < differences + count; difference++) {
        const struct device_analysis *old = difference->devices[OLD], *new = difference->devices[NEW];
        const char *title = new ? format_device_title(&runs[NEW], new) : format_device_title(&runs[OLD], old);
        const char *unpaired = !old ? "only in the new run" : !new ? "only in the old run" : NULL;
        printf("\n%s\n", join_strings(apply_style(STYLE_BOLD, title), "  ", unpaired));
        print_totals(difference);
        print_owners(difference);
    }
}

static void put_pair(json_object *parent, const char *key, const uint64_t metric[SIDES])
{
    json_object *object = json_put_object(parent, key);
    json_put_number(object, "old", metric[OLD]);
    json_put_number(object, "new", metric[NEW]);
    bool known = metric[OLD] <= INT64_MAX && metric[NEW] <= INT64_MAX;
    json_put(object, "change", known ? json_object_new_int64(get_change(metric)) : NULL);
}

static json_object *difference_to_json(const struct device_difference *difference)
{
    static const char *const keys[METRIC_COUNT] = {"at_peak_bytes", "at_end_bytes", "allocations"};
    json_object *object = json_object_new_object();
    json_put_device(object, difference->devices[difference->devices[NEW] ? NEW : OLD]);
    for (size_t i = 0; i < MEASURES; i++) {
        uint64_t metric[SIDES];
        get_measure_pair(i, difference, metric);
        put_pair(object, measures[i].key, metric);
    }
    json_put_number(object, "owner_count", difference->changed_count);
    json_object *owners = json_put_array(object, "owners");
    for (size_t i = 0; i < get_row_count(difference); i++) {
        const struct owner_difference *pair = &difference->changed[i];
        json_object *owner = json_push_object(owners);
        json_put_owner(owner, get_latest_owner(pair));
        json_put_text(owner, "old_site", pair->owners[OLD] ? pair->owners[OLD]->origin.site : NULL);
        for (size_t metric = 0; metric < METRIC_COUNT; metric++)
            put_pair(owner, keys[metric], pair->metrics[metric]);
    }
    return object;
}

static void warn_if_incomparable(const struct analysis runs[SIDES], char *const *paths)
{
    for (size_t side = 0; side < SIDES; side++) {
        print_messages(list_defect_warnings(&runs[side], DEFECTS_MISSING_END | DEFECT_MISSING_RANKS));
        if (!runs[side].devices[0]->has_sites && runs[!side].devices[0]->has_sites && runs->options.by != BY_SHAPE)
            print_error("%s has no sites, so its owners cannot be paired with the other's. Try --by shape.",
                        escape_text(paths[side]));
    }
}

static void show_results(const struct analysis runs[SIDES], char *const *paths)
{
    size_t count;
    struct device_difference *differences = compare_runs(&runs[OLD], &runs[NEW], &count);
    warn_if_incomparable(runs, paths);
    if (as_json) {
        json_object *root = json_object_new_object();
        json_put_bool(root, "complete", runs[OLD].complete && runs[NEW].complete);
        json_put_defects(root, runs[OLD].defects | runs[NEW].defects);
        json_object *warnings = json_put_array(root, "warnings");
        json_push_warnings(warnings, &runs[OLD]);
        json_push_warnings(warnings, &runs[NEW]);
        json_object *devices = json_put_array(root, "devices");
        for (size_t i = 0; i < count; i++)
            json_push(devices, difference_to_json(&differences[i]));
        json_write(stdout, root, JSON_INDENTED);
    } else {
        printf("From %s to %s\n", apply_style(STYLE_BOLD, escape_text(paths[OLD])),
               apply_style(STYLE_BOLD, escape_text(paths[NEW])));
        print_differences(runs, differences, count);
    }
    differences_free(differences, count);
}

static int run(const struct arguments *arguments)
{
    struct analysis_options options = options_from_flags();
    struct analysis runs[SIDES];
    if (!load_analysis(&runs[OLD], &options, &arguments->operands[OLD], 1))
        return STATUS_ERROR;
    bool usable = load_analysis(&runs[NEW], &options, &arguments->operands[NEW], 1);
    if (usable) {
        show_results(runs, arguments->operands);
        analysis_clear(&runs[NEW]);
    }
    analysis_clear(&runs[OLD]);
    return usable ? STATUS_OK : STATUS_ERROR;
}

const struct command diff_command = {
    .name = "diff",
    .operands = "OLD NEW",
    .summary = "what changed between two runs, by site and tag",
    .description =
        "Compares two logs, or two directories of logs rank by rank: the peak, what was live at the end and the "
        "number of allocations, in all and for each owner. A site that an edit has only moved to another "
        "line counts as the same. Differences do not change the exit status; vram check is the gate.",
    .min_operands = 2,
    .max_operands = 2,
    .flags = {diff_flags, owner_flags, filter_flags},
    .examples =
        (const struct example[]){
            {"vram diff before.log after.log", "Which sites hold more or less than they did."},
            {"vram diff main/ branch/ --by tag --json", "Two jobs, by tag, for a script."},
            {0},
        },
    .run = run,
};
