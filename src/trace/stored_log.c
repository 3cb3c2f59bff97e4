#include "trace/stored_log.h"

#include "trace/file_format.h"
#include "trace/identity.h"
#include "trace/run.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Users' text has its semicolons and equals signs escaped, so a match is always a key. */
static const char *find_value(const char *line, const char *key)
{
    const char *found = strstr(line, key);
    return found ? found + strlen(key) : NULL;
}

static uint64_t parse_number(const char *line, const char *key, int base)
{
    const char *value = find_value(line, key);
    return value ? strtoull(value, NULL, base) : 0;
}

static uint64_t hash_value(const char *line, const char *key)
{
    const char *value = find_value(line, key);
    return value ? vram_hash_text(value, strcspn(value, ";")) : 0;
}

static uint64_t parse_start(const char *line)
{
    struct tm start = {0};
    const char *value = find_value(line, "; Start = ");
    const char *fraction = value ? strptime(value, "%Y-%m-%dT%T.", &start) : NULL;
    return fraction ? (uint64_t)timegm(&start) * VRAM_US_PER_SECOND + strtoull(fraction, NULL, 10) : 0;
}

struct vram_stored_header vram_parse_header(char *text)
{
    text[strcspn(text, "\r\n")] = '\0';
    if (strncmp(text, VRAM_HEADER_PREFIX, strlen(VRAM_HEADER_PREFIX)) != 0)
        return (struct vram_stored_header){.rank = -1};
    return (struct vram_stored_header){
        .is_log = true,
        .is_dump = find_value(text, "; Dump = ") != NULL,
        .run_id = parse_number(text, "; Run = ", 16),
        .part = parse_number(text, "; Part = ", 10),
        .start_epoch_us = parse_start(text),
        .pid = parse_number(text, "; Pid = ", 10),
        .pid_start = parse_number(text, "; PidStart = ", 10),
        .host_hash = hash_value(text, "; Host = "),
        .launch_id = parse_number(text, "; LaunchId = ", 16),
        .rank = find_value(text, "; Rank = ") ? (int64_t)parse_number(text, "; Rank = ", 10) : -1,
        .rank_count = parse_number(text, "; Ranks = ", 10),
        .job = parse_number(text, "; Job = ", 10),
        .launcher_name_hash = hash_value(text, "; Launch = "),
    };
}

ssize_t vram_read_file_at(const char *path, off_t offset, void *data, size_t bytes)
{
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return -1;
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return -1;
    if (offset < 0)
        offset = status.st_size > -offset ? status.st_size + offset : 0;
    ssize_t length = pread(fd, data, bytes, offset);
    close(fd);
    return length;
}

struct vram_stored_header vram_read_header(const char *path)
{
    char text[VRAM_HEADER_READ_BYTES] = "";
    vram_read_file_at(path, 0, text, sizeof text - 1);
    return vram_parse_header(text);
}

bool vram_has_trailer(const char *path)
{
    char tail[VRAM_TRAILER_MAX + 1] = "";
    vram_read_file_at(path, -VRAM_TRAILER_MAX, tail, VRAM_TRAILER_MAX);
    const char *trailer = strstr(tail, "\n" VRAM_TRAILER_PREFIX);
    const char *end = trailer ? strchr(trailer + 1, '\n') : NULL;
    return end && !end[1];
}

bool vram_is_same_process(const struct vram_stored_header *a, const struct vram_stored_header *b)
{
    return a->pid_start && a->pid_start == b->pid_start && a->pid == b->pid && a->host_hash == b->host_hash;
}

bool vram_is_same_rank_group(const struct vram_stored_header *a, const struct vram_stored_header *b)
{
    return a->rank >= 0 && b->rank >= 0 && a->rank_count == b->rank_count && a->job == b->job &&
           a->launcher_name_hash == b->launcher_name_hash;
}
