#include "cli/progress.h"

#include "base/text.h"
#include "cli/terminal.h"

#include <time.h>

enum { INITIAL_DELAY_MS = 400, REDRAW_INTERVAL_MS = 100, BAR_WIDTH = 30 };

static struct {
    uint64_t due_ms; /* 0 between activities */
    bool drawn;
} bar;

static uint64_t get_monotonic_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

void progress_show(const char *activity, uint64_t done, uint64_t total)
{
    uint64_t now = get_monotonic_ms();
    if (!bar.due_ms)
        bar.due_ms = is_terminal(stderr) ? now + INITIAL_DELAY_MS : UINT64_MAX;
    if (now < bar.due_ms)
        return;
    bar.due_ms = now + REDRAW_INTERVAL_MS;
    bar.drawn = true;

    if (!total || total == UINT64_MAX) {
        fprintf(stderr, "\r%s: %s\033[K", activity, vram_format_size(done).text);
        return;
    }
    double share = (double)vram_min(done, total) / (double)total;
    char cells[BAR_WIDTH + 1] = {0};
    for (size_t i = 0; i < BAR_WIDTH; i++)
        cells[i] = (double)i < share * BAR_WIDTH ? '#' : ' ';
    fprintf(stderr, "\r%s [%s] %3.0f%%\033[K", activity, cells, share * 100);
}

void progress_end(void)
{
    if (bar.drawn)
        fputs("\r\033[K", stderr);
    bar.drawn = false;
    bar.due_ms = 0;
}
