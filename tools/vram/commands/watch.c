/* Follows running jobs, as top does. */
#include "cli/format.h"
#include "cli/progress.h"
#include "cli/terminal.h"
#include "commands/logs.h"
#include "readers/follow.h"
#include "watch/dashboard.h"
#include "watch/screen.h"

#include <string.h>
#include <time.h>

enum {
    POLL_MS = 1000,
    POLL_INTERVAL_PER_CPU_MS = 10, /* so that a big job's dashboard takes no more than a tenth of a core */
    MAX_POLL_MS = 10000,
    PAGE_ROWS = 10,
    ONCE_ROWS = 48,
    MAX_ONCE_DEVICES = 128,
};

static bool once;

static const struct flag watch_flags[] = {
    {"--once", NULL, "print one screen and end, as with no terminal", .on = &once},
    {0},
};

static int print_once(struct dashboard *dashboard, const struct analysis_options *options,
                      const struct arguments *arguments)
{
    if (!load_analysis(&dashboard->analysis, options, arguments->operands, arguments->operand_count))
        return STATUS_ERROR;
    print_dashboard(dashboard, ONCE_ROWS + vram_min(dashboard->analysis.device_count, MAX_ONCE_DEVICES));
    analysis_clear(&dashboard->analysis);
    return STATUS_OK;
}

static int64_t get_clock_ms(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void handle_key(struct dashboard *dashboard, enum key key)
{
    static const int steps[] = {[KEY_UP] = -1, [KEY_DOWN] = 1, [KEY_PAGE_UP] = -PAGE_ROWS, [KEY_PAGE_DOWN] = PAGE_ROWS};
    if (key == KEY_AUTOMATIC)
        dashboard->selected_device = NULL;
    else if (key < VRAM_COUNT(steps) && steps[key])
        dashboard_move_selection(dashboard, steps[key]);
}

static void show_results(struct dashboard *dashboard)
{
    size_t string_count = get_string_count();
    const char *keys = dashboard->selected_device
                           ? "q quit   up, down: another device   a: the one that most needs attention"
                           : "q quit   up, down: another device";
    screen_show(print_dashboard, dashboard, apply_style(STYLE_DIM, keys));
    free_strings_after(string_count);
}

/* Only the time for what is there counts towards the rest, since new events must be read at some time anyway. */
static void follow_until_quit(struct dashboard *dashboard, struct follower *follower)
{
    int64_t due_ms = 0;
    for (enum key key = KEY_REDRAW; key != KEY_QUIT && !dashboard->analysis.reading.error;) {
        bool is_due = get_clock_ms(CLOCK_MONOTONIC) >= due_ms, has_new_events = is_due && follow_poll(follower);
        int64_t work_start_ms = get_clock_ms(CLOCK_PROCESS_CPUTIME_ID);
        if (has_new_events)
            analysis_refresh(&dashboard->analysis);
        handle_key(dashboard, key);
        if (has_new_events || key != NO_KEY)
            show_results(dashboard);
        int64_t interval_ms = POLL_INTERVAL_PER_CPU_MS * (get_clock_ms(CLOCK_PROCESS_CPUTIME_ID) - work_start_ms);
        int64_t now_ms = get_clock_ms(CLOCK_MONOTONIC);
        if (is_due)
            due_ms = now_ms + (interval_ms < POLL_MS ? POLL_MS : interval_ms > MAX_POLL_MS ? MAX_POLL_MS : interval_ms);
        key = screen_wait(due_ms > now_ms ? (int)(due_ms - now_ms) : 0);
    }
}

static int run(const struct arguments *arguments)
{
    struct dashboard dashboard = {.logs = arguments->operand_count > 1
                                              ? format_quantity(arguments->operand_count, "log")
                                              : quote_shell_word(arguments->operands[0])};
    struct analysis *analysis = &dashboard.analysis;
    struct analysis_options options = options_from_flags();
    prepare_for_dashboard(&options, &dashboard);
    if (once || !is_terminal(stdout))
        return print_once(&dashboard, &options, arguments);

    analysis_begin(analysis, &options);
    struct follower *follower = follow_logs(&analysis->reading, arguments->operands, arguments->operand_count);
    follow_poll(follower);
    progress_end();
    analysis->reading.progress = NULL;
    analysis_refresh(analysis);
    if (!analysis->reading.error) {
        screen_enter();
        follow_until_quit(&dashboard, follower);
        screen_restore();
    }
    const char *error = analysis->reading.error;
    if (error)
        print_error("%s", error);
    follow_end(follower);
    analysis_clear(analysis);
    return error ? STATUS_ERROR : STATUS_OK;
}

const struct command watch_command = {
    .name = "watch",
    .operands = "LOG...",
    .summary = "follow running jobs: who holds memory, what grows, and when it will run out",
    .description =
        "Shows a row for each rank and device, and for one of them a chart, the biggest and the "
        "fastest-growing owners, and when it will be full at this rate. Failures appear as they come. It "
        "follows rotation, and the logs that join a directory later. Up and Down choose a device, and q quits.",
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .flags = {watch_flags, owner_flags, filter_flags},
    .examples =
        (const struct example[]){
            {"vram watch logs/", "Every rank of a job, even before it has started."},
            {"vram watch run.log --by tag", "One process, by tag."},
            {"ssh node7 vram watch logs/ --once", "One screen."},
            {0},
        },
    .run = run,
};
