#include "readers/bytes/launch.h"

#include "readers/bytes/parts.h"
#include "readers/intern.h"
#include "trace/file_format.h"
#include "util/memory.h"

#include <dirent.h>
#include <stdlib.h>

#define DIGITS "0123456789"

struct candidate {
    const char *path;
    struct vram_stored_header header;
};

struct candidates {
    struct candidate *items;
    size_t count;
};

/* ---- Finding the files ---- */

/* The length of "LOG" in "LOG.PID" or "LOG.PID-N", with or without ".gz"; 0 for any other name. */
static size_t get_shared_name_length(const char *name)
{
    size_t length = strlen(name) - (ends_with(name, ".gz") ? strlen(".gz") : 0);
    const char *dot = memrchr(name, '.', length);
    if (!dot)
        return 0;
    const char *end = dot + 1 + strspn(dot + 1, DIGITS);
    bool is_rotated = end == dot + strlen(VRAM_ROTATED_SUFFIX) && starts_with(dot, VRAM_ROTATED_SUFFIX);
    bool has_pid = end > dot + 1 && (*end == '-' || !is_rotated);
    if (*end == '-')
        end += 1 + strspn(end + 1, DIGITS);
    return has_pid && end == name + length ? (size_t)(dot - name) : 0;
}

static int has_pid_suffix(const struct dirent *entry)
{
    return get_shared_name_length(entry->d_name) > 0;
}

/* A shell's wildcard may name thousands of logs in one directory, so its listing is kept. */
static void list_directory(const char *directory, struct directory_listing *listing)
{
    if (listing->directory == directory)
        return;
    *listing = (struct directory_listing){.directory = directory, .names = listing->names};
    struct dirent **entries = NULL;
    int count = scandir(*directory ? directory : ".", &entries, has_pid_suffix, versionsort);
    listing->names = resize_array(listing->names, count > 0 ? (size_t)count : 1, sizeof *listing->names);
    for (int i = 0; i < count; i++) {
        listing->names[listing->count++] = intern_string(entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
}

static void add_candidate(struct candidates *candidates, const char *path)
{
    struct vram_stored_header header = read_stored_header(path);
    header.launch_id = header.launch_id ? header.launch_id : header.run_id; /* earlier releases wrote none */
    APPEND(candidates->items, candidates->count, ((struct candidate){.path = path, .header = header}));
}

static void add_logs_with_pid(struct candidates *candidates, const char *path, struct directory_listing *listing)
{
    const char *name = basename(path);
    size_t length = strlen(name) - (ends_with(name, ".gz") ? strlen(".gz") : 0);
    list_directory(intern_and_free(allocate_formatted("%.*s", (int)(name - path), path)), listing);
    for (size_t i = 0; i < listing->count; i++) {
        const char *other = listing->names[i];
        if (strncmp(other, name, length) == 0 && get_shared_name_length(other) == length)
            add_candidate(candidates, intern_and_free(allocate_formatted("%s%s", listing->directory, other)));
    }
}

/* ---- Choosing the launch ---- */

static bool is_process_log(const struct vram_stored_header *header)
{
    return header->is_log && !header->is_dump;
}

static const struct vram_stored_header *find_latest(const struct candidates *candidates)
{
    const struct vram_stored_header *latest = NULL;
    for (size_t i = 0; i < candidates->count; i++) {
        const struct vram_stored_header *header = &candidates->items[i].header;
        if (is_process_log(header) && (!latest || header->start_epoch_us > latest->start_epoch_us))
            latest = header;
    }
    return latest;
}

/* Ranks on other hosts have launch ids of their own. So of the logs of one rank, the latest launch's count. */
static bool is_in_launch(const struct vram_stored_header *header, const struct vram_stored_header *reference,
                         const struct candidates *candidates)
{
    if (!vram_is_same_rank_group(header, reference))
        return header->launch_id == reference->launch_id;
    for (size_t i = 0; i < candidates->count; i++) {
        const struct vram_stored_header *other = &candidates->items[i].header;
        if (other->rank == header->rank && vram_is_same_rank_group(other, header) &&
            other->launch_id != header->launch_id && other->start_epoch_us > header->start_epoch_us)
            return false;
    }
    return true;
}

/* A process of the launch may have been unable to write its header, or the file may be unreadable. */
static bool may_be_lost_log(const char *path, const struct vram_stored_header *reference)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && read_log_header(path).is_empty &&
           (uint64_t)status.st_mtim.tv_sec + 1 >= reference->start_epoch_us / 1000000;
}

void list_launch_logs(const char *path, struct log_files *found)
{
    struct stat status;
    struct candidates candidates = {0};
    bool exists = strcmp(path, "-") == 0 || lstat(path, &status) == 0;
    if (exists)
        add_candidate(&candidates, intern_string(path));
    if (!exists || is_process_log(&candidates.items[0].header))
        add_logs_with_pid(&candidates, path, &found->listing);

    const struct vram_stored_header *reference = exists ? &candidates.items[0].header : find_latest(&candidates);
    if (!reference || !is_process_log(reference)) {
        APPEND(found->files, found->count, ((struct log_file){intern_string(path), false}));
        candidates.count = 0;
    }
    for (size_t i = 0; i < candidates.count; i++) {
        const struct candidate *candidate = &candidates.items[i];
        bool is_log = is_process_log(&candidate->header);
        if (is_log ? is_in_launch(&candidate->header, reference, &candidates)
                   : may_be_lost_log(candidate->path, reference))
            APPEND(found->files, found->count, ((struct log_file){candidate->path, !is_log}));
        else if (is_log)
            APPEND(found->omitted_paths, found->omitted_count, candidate->path);
    }
    free(candidates.items);
}

bool is_superseded_by_restart(const char *path)
{
    const char *suffix = strstr(basename(path), VRAM_CRASHED_SUFFIX);
    return suffix && is_regular(intern_and_free(allocate_formatted("%.*s", (int)(suffix - path), path)));
}
