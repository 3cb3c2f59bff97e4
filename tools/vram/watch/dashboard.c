#include "watch/dashboard.h"

#include "analysis/arithmetic.h"
#include "cli/format.h"
#include "cli/table.h"
#include "views/chart.h"
#include "views/ranks.h"
#include "views/trends.h"
#include "views/warnings.h"
#include "watch/forecast.h"

#include <stdlib.h>
#include <string.h>

enum {
    CHART_ROWS = 9,
    MAX_OWNER_ROWS = 12,
    MAX_GROWTH_ROWS = 5,
    CALLERS_SHOWN = 3,
    MIN_SPACED_ROWS = 32,
    MIN_WIDE_COLUMNS = 105
};
enum { DEVICES, OWNERS, GROWTH, FAILURES, SECTIONS };

struct layout {
    size_t rows[SECTIONS]; /* of each table, without its heading */
    bool has_chart;
    bool has_gaps;
};

static uint64_t get_event_time_us(const struct event *event)
{
    return known_or(event->process->start_us, 0) + known_or(event->time_us, 0);
}

static void remove_recovered_failures(struct dashboard *dashboard, const struct event *event,
                                      const struct device_analysis *device)
{
    size_t count = 0;
    for (size_t i = 0; i < dashboard->failure_count; i++)
        if (dashboard->failures[i].device != device ||
            dashboard->failures[i].event_number < device->first_recovered_event ||
            dashboard->failures[i].event.thread != event->thread)
            dashboard->failures[count++] = dashboard->failures[i];
    dashboard->failure_count = count;
}

static void record_failure(void *context, const struct event *event, const struct device_analysis *device,
                           const struct block *block)
{
    (void)block;
    struct dashboard *dashboard = context;
    if (event->kind == EVENT_ALLOCATE && device->first_recovered_event)
        remove_recovered_failures(dashboard, event, device);
    if (event->kind != EVENT_FAILURE || event->failure->quiet)
        return;
    size_t at = 0;
    while (at < dashboard->failure_count &&
           get_event_time_us(&dashboard->failures[at].event) > get_event_time_us(event))
        at++;
    if (at == LATEST_FAILURES)
        return;
    dashboard->failure_count = vram_min(dashboard->failure_count + 1, LATEST_FAILURES);
    memmove(&dashboard->failures[at + 1], &dashboard->failures[at],
            (dashboard->failure_count - 1 - at) * sizeof *dashboard->failures);
    dashboard->failures[at] = (struct recent_failure){device, *event, *event->failure, device->end.when.event};
}

void prepare_for_dashboard(struct analysis_options *options, struct dashboard *dashboard)
{
    options->timeline_buckets = CHART_BUCKETS;

    options->observe = record_failure;
    options->context = dashboard;
}

/* The user's choice; or else the latest to fail, the first to be full, or the report's. */
static size_t get_selected_index(const struct dashboard *dashboard)
{
    const struct analysis *analysis = &dashboard->analysis;
    const struct device_analysis *shown = dashboard->selected_device;
    if (!shown && dashboard->failure_count)
        shown = dashboard->failures->device;
    double soonest = -1;
    for (size_t i = 0; !dashboard->selected_device && !dashboard->failure_count && i < analysis->device_count; i++) {
        double seconds = get_forecast(analysis, analysis->devices[i]).seconds_left;
        if (seconds >= 0 && (soonest < 0 || seconds < soonest)) {
            soonest = seconds;
            shown = analysis->devices[i];
        }
    }
    shown = shown ? shown : get_focus_device(analysis);
    size_t index = 0;
    while (index + 1 < analysis->device_count && analysis->devices[index] != shown)
        index++;
    return index;
}

void dashboard_move_selection(struct dashboard *dashboard, int step)
{
    const struct analysis *analysis = &dashboard->analysis;
    if (analysis->error || !analysis->device_count)
        return;
    size_t index = get_selected_index(dashboard);
    index = step < 0 ? saturating_subtract(index, (size_t)-step)
                     : vram_min(index + (size_t)step, analysis->device_count - 1);
    dashboard->selected_device = analysis->devices[index];
}

static const char *format_rate(const struct device_analysis *device, double bytes_per_second)
{
    return bytes_per_second > 0 ? format_time_rate(bytes_per_second, known_or(device->end.when.time_us, 0)) : NULL;
}

/* No more exact than a forecast is. */
static const char *format_time_left(double seconds)
{
    if (seconds < 1)
        return seconds < 0 ? NULL : "now";
    if (seconds >= 2 * 86400)
        return seconds >= 365 * 86400 ? "over a year" : format_string("%.0f days", seconds / 86400);
    if (seconds >= 7200)
        return format_string("%.1f h", seconds / 3600);
    return seconds >= 120 ? format_string("%.0f min", seconds / 60) : format_string("%.0f s", seconds);
}

static const char *describe_state(const struct device_analysis *device)
{
    const struct process *process = device->process;
    uint64_t failures = count_unhandled_failures(device);
    const char *state = process->running ? "running" : process->complete ? "ended" : "cut short";
    return join_strings(state, ", ", failures ? format_quantity(failures, "failure") : NULL);
}

static void print_line(enum style style, const char *text)
{
    puts(apply_style(style, text));
}

static void print_title(const struct dashboard *dashboard, size_t first, size_t rows)
{
    const struct analysis *analysis = &dashboard->analysis;
    size_t processes = 0, running = 0;
    for (size_t i = 0; i < analysis->device_count; i++) {
        bool is_new = !i || analysis->devices[i]->process != analysis->devices[i - 1]->process;
        processes += is_new;
        running += is_new && analysis->devices[i]->process->running;
    }
    printf("%s: %s, %s running", apply_style(STYLE_BOLD, dashboard->logs), format_quantity(processes, "process"),
           running ? format_count(running) : "none");
    if (describe_filters(analysis))
        printf("; %s", describe_filters(analysis));
    if (rows < analysis->device_count)
        printf("; rows %zu to %zu of %zu", first + 1, first + rows, analysis->device_count);
    putchar('\n');
}

static void print_devices(const struct analysis *analysis, size_t first, size_t rows, size_t shown)
{
    bool is_wide = terminal_get_width() >= MIN_WIDE_COLUMNS;
    struct table table = {.columns = {{.heading = "  Device"},
                                      {"Live", .right = true},
                                      {"Peak", .right = true},
                                      {"Reserved", .right = true},
                                      {"Out of", .right = true},
                                      {"Growth", true, STYLE_WARNING},
                                      {"Full in", true, STYLE_WARNING},
                                      {.heading = "State"}}};
    for (size_t i = first; i < first + rows; i++) {
        const struct device_analysis *device = analysis->devices[i];
        struct forecast forecast = get_forecast(analysis, device);
        bool has_pool = is_wide && get_displayed_reserved_bytes(analysis, device) != UNKNOWN;
        TABLE_ROW(&table, format_string("%s %s", i == shown ? ">" : " ", format_device_title(analysis, device)),
                  format_size(device->end.live_bytes), format_size(device->peak.live_bytes),
                  has_pool ? format_optional_size(device->end.reserved_bytes) : NULL,
                  format_optional_size(device->total_bytes), format_rate(device, forecast.bytes_per_second),
                  format_time_left(forecast.seconds_left), describe_state(device));
    }
    table_print(&table);
}

static void print_forecast(const struct device_analysis *device, const struct forecast *forecast)
{
    if (forecast->seconds_left >= 0)
        print_line(forecast->seconds_left < 1 ? STYLE_BAD : STYLE_WARNING,
                   format_string("At this rate it %s of %s %s%s.", forecast->event,
                                 format_size(forecast->capacity_bytes), forecast->seconds_left < 1 ? "" : "in about ",
                                 format_time_left(forecast->seconds_left)));
    else if (!device->timed)
        print_line(STYLE_DIM, "Rates and owners need a log of level 2 or 3.");
    else if (!device->process->running)
        print_line(STYLE_DIM, format_string("Its last call was at %s.", format_duration(device->end.when.time_us)));
    else
        print_line(STYLE_DIM, forecast->bytes_per_second > 0 ? "It is growing." : "No steady growth so far.");
}

/* With --by stack, many owners have one site. */
static const char *format_owner_with_caller(const struct owner *owner)
{
    return join_strings(format_owner_name(owner), " from ",
                        owner->origin.depth > 1 ? escape_text(owner->origin.frames[1]) : NULL);
}

/* With no table, it only counts the rows. */
static size_t add_owners(struct table *table, const struct state *state, size_t max_rows)
{
    size_t rows = 0;
    for (const struct owner_usage *it = state->usages; it < state->usages + state->usage_count && rows < max_rows;
         it++) {
        if (table)
            TABLE_ROW(table, format_size(it->bytes), format_percent(it->bytes, state->live_bytes),
                      format_count(it->blocks), format_owner_with_caller(it->owner));
        rows++;
        for (size_t k = 0; k < vram_min(it->callers.count, CALLERS_SHOWN) && rows < max_rows; k++, rows++) {
            const struct caller *caller = &it->callers.items[k];
            if (table)
                TABLE_ROW(table, format_size(caller->bytes), format_percent(caller->bytes, state->live_bytes),
                          format_count(caller->blocks), format_string("  from %s", escape_text(caller->frame->text)));
        }
    }
    return rows;
}

static void print_owners(const struct device_analysis *device, size_t rows)
{
    struct table table = {.columns = {{"Live", .right = true},
                                      {"Share", .right = true},
                                      {"Blocks", .right = true},
                                      {.heading = "Biggest owners"}},
                          .indent = 2};
    add_owners(&table, &device->end, rows);
    table_print(&table);
}

static void print_growth(const struct device_analysis *device, size_t rows)
{
    struct table table = {
        .columns = {{"Growth", true, STYLE_WARNING}, {"Live", .right = true}, {.heading = "Growing fastest"}},
        .indent = 2};
    if (device->untracked.bytes_per_second > 0)
        TABLE_ROW(&table, format_rate(device, device->untracked.bytes_per_second),
                  format_optional_size(device->untracked.last.bytes), "(outside: other libraries or processes)");
    for (const struct contributor *it = device->growth.contributors; table.row_count < rows; it++)
        TABLE_ROW(&table, format_rate(device, get_bytes_per_second(&device->growth, it->bytes_per_tick)),
                  format_size(it->owner->live_bytes), describe_contributor(it));
    table_print(&table);
}

static void print_failures(const struct dashboard *dashboard, size_t rows)
{
    struct table table = {.columns = {{"At", .right = true},
                                      {"Request", .right = true},
                                      {"Cause", false, STYLE_BAD},
                                      {.heading = "Latest failures"}},
                          .indent = 2};
    for (const struct recent_failure *it = dashboard->failures; it < dashboard->failures + rows; it++) {
        const char *where = join_strings(it->event.site ? escape_text(it->event.site) : NULL, " ",
                                         it->event.tag ? format_string("[%s]", escape_text(it->event.tag)) : NULL);
        if (it->event.stack && it->event.stack->depth > 1)
            where = join_strings(where, " from ", escape_text(it->event.stack->frames[1]));
        TABLE_ROW(&table, it->event.time_us == UNKNOWN ? NULL : format_duration(it->event.time_us),
                  format_optional_size(it->event.bytes), it->failure.cause ? escape_text(it->failure.cause) : "unknown",
                  join_strings(format_device_title(&dashboard->analysis, it->device), ", ", where));
    }
    table_print(&table);
}

/* Each table gets a few rows, then the chart its rows, and then the tables share what is left. */
static struct layout compute_layout(const size_t requested_rows[SECTIONS], size_t rows, bool has_samples)
{
    static const size_t min_rows[SECTIONS] = {[DEVICES] = 3, [OWNERS] = 2, [GROWTH] = 1, [FAILURES] = 1};
    struct layout layout = {.has_gaps = rows >= MIN_SPACED_ROWS};
    for (size_t i = 0; i < SECTIONS; i++) {
        layout.rows[i] = vram_min(requested_rows[i], min_rows[i]);
        rows = saturating_subtract(rows, requested_rows[i] ? layout.rows[i] + 1 + layout.has_gaps : 0);
    }
    layout.has_chart = has_samples && rows >= CHART_ROWS;
    rows -= layout.has_chart ? CHART_ROWS : 0;
    for (size_t before = 0; before != rows;) {
        before = rows;
        for (size_t i = 0; i < SECTIONS && rows; i++) {
            rows -= layout.rows[i] < requested_rows[i];
            layout.rows[i] += layout.rows[i] < requested_rows[i];
        }
    }
    return layout;
}

static bool begin_section(const struct layout *layout, int section)
{
    if (layout->rows[section] && layout->has_gaps)
        putchar('\n');
    return layout->rows[section];
}

/* The screen has one line for it. */
static const char *get_first_warning(const struct analysis *analysis)
{
    const struct read_notes *notes = &analysis->reading.notes;
    const char *defect = describe_defect(analysis, DEFECTS_HIDING_EVENTS | DEFECT_MISSING_RANKS | DEFECT_MIXED_JOBS);
    return defect ? defect : notes->count ? notes->messages[notes->count - 1] : NULL;
}

void print_dashboard(void *context, size_t rows)
{
    const struct dashboard *dashboard = context;
    const struct analysis *analysis = &dashboard->analysis;
    const char *warning = get_first_warning(analysis);
    if (analysis->error) {
        print_wrapped(stdout, "",
                      format_string("Waiting for %s. So far, %s", apply_style(STYLE_BOLD, dashboard->logs),
                                    analysis->reading.process_count ? analysis->error : "there is no log there."));
        if (warning)
            print_wrapped(stdout, "", warning);
        return;
    }
    size_t shown = get_selected_index(dashboard);
    const struct device_analysis *device = analysis->devices[shown];
    struct forecast forecast = get_forecast(analysis, device);
    size_t requested_rows[SECTIONS] = {analysis->device_count, add_owners(NULL, &device->end, MAX_OWNER_ROWS),
                                       vram_min((forecast.bytes_per_second > 0 ? device->growth.contributor_count : 0) +
                                                    (device->untracked.bytes_per_second > 0),
                                                MAX_GROWTH_ROWS),
                                       dashboard->failure_count};
    const struct job_limit *job = find_job_limit(analysis, device);
    enum { TITLES_AND_FORECAST = 3 };
    struct layout layout = compute_layout(
        requested_rows, saturating_subtract(rows, TITLES_AND_FORECAST + (warning != NULL) + (job != NULL)),
        device->sample_count > 1);
    size_t first =
        vram_min(saturating_subtract(shown, layout.rows[DEVICES] / 2), analysis->device_count - layout.rows[DEVICES]);

    print_title(dashboard, first, layout.rows[DEVICES]);
    if (warning)
        print_line(STYLE_WARNING, warning);
    print_devices(analysis, first, layout.rows[DEVICES], shown);
    if (begin_section(&layout, FAILURES))
        print_failures(dashboard, layout.rows[FAILURES]);
    begin_section(&layout, DEVICES);
    const char *name = join_strings(device->process->program, " on ", device->process->host);
    const char *details = join_strings(describe_gpu(device), "; ", name ? escape_text(name) : NULL);
    puts(join_strings(apply_style(STYLE_BOLD, format_device_title(analysis, device)), "  ",
                      details ? apply_style(STYLE_DIM, details) : NULL));
    if (job)
        printf("Job: %s, %s.\n", format_size(job->latest_bytes), describe_job_limit(job, job->latest_bytes));
    print_forecast(device, &forecast);
    if (layout.has_chart)
        print_chart(analysis, device);
    if (begin_section(&layout, OWNERS))
        print_owners(device, layout.rows[OWNERS]);
    if (begin_section(&layout, GROWTH))
        print_growth(device, layout.rows[GROWTH]);
}
