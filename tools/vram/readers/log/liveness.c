#include "readers/log/liveness.h"

#include "readers/scan.h"
#include "trace/run.h"

#include <glob.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define SECOND_US ((uint64_t)1000000)

static bool is_this_host(const char *host)
{
    char own[HOST_NAME_MAX + 1] = "";
    return host && gethostname(own, sizeof own - 1) == 0 && strcmp(own, host) == 0;
}

/* /proc/PID/stat is "4711 (solver) S 4700 ...", and its 22nd field is when the process began, in ticks since boot. */
bool is_alive(const struct process *process)
{
    enum { FIELDS_FROM_STATE_TO_START = 19, MAX_NAME_LENGTH = 15 };
    char text[1024];
    snprintf(text, sizeof text, "/proc/%" PRIu64 "/stat", process->pid);
    FILE *file = is_this_host(process->host) && process->start_us != UNKNOWN ? fopen(text, "re") : NULL;
    if (!file)
        return false;
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    fclose(file);

    const char *name = strchr(text, '(');
    const char *name_end = strrchr(text, ')');
    const char *at = name_end;
    if (!name || !at || !skip_literal(&at, ") ") || *at == 'Z' || *at == 'X')
        return false;
    for (int i = 0; i < FIELDS_FROM_STATE_TO_START; i++)
        at = skip_blanks(strchrnul(at, ' '));
    uint64_t ticks;
    if (!parse_decimal(&at, &ticks))
        return false;

    /* One that got the pid later, in this boot or another, began after the log did. */
    uint64_t began_us = vram_clock_us(CLOCK_REALTIME) - vram_clock_us(CLOCK_BOOTTIME) +
                        ticks * SECOND_US / (uint64_t)sysconf(_SC_CLK_TCK);
    if (began_us > process->start_us + SECOND_US)
        return false;
    if (process->pid_start != UNKNOWN)
        return process->pid_start == ticks;
    size_t length = (size_t)(name_end - name - 1);
    return process->program && strnlen(process->program, MAX_NAME_LENGTH) == length &&
           memcmp(process->program, name + 1, length) == 0;
}

bool is_from_another_host(const struct process *process)
{
    return process->host && !is_this_host(process->host);
}

/* A descriptor's link has the mode that it was opened with. */
bool is_open_for_writing(const char *real_path)
{
    glob_t links = {0};
    bool found = false;
    glob("/proc/[0-9]*/fd/*", GLOB_NOSORT, NULL, &links);
    for (size_t i = 0; i < links.gl_pathc && !found; i++) {
        char target[PATH_MAX] = "";
        struct stat link;
        found = readlink(links.gl_pathv[i], target, sizeof target - 1) > 0 && strcmp(target, real_path) == 0 &&
                lstat(links.gl_pathv[i], &link) == 0 && link.st_mode & S_IWUSR;
    }
    globfree(&links);
    return found;
}
