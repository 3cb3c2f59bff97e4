/* Chooses the file that a log is written to, so that no other file is lost. docs/log-format.md has the rules. */
#pragma once

#include "trace/stored_log.h"

enum vram_claim_policy {
    VRAM_CLAIM_REPLACE,  /* the log of an earlier launch gives up the name */
    VRAM_CLAIM_IF_FREE,  /* only a missing or empty file, or this process's own log */
    VRAM_CLAIM_FALLBACK, /* never the name itself, unless it is a pipe or a device */
};

struct vram_claim {
    int fd;            /* -1, with errno set, on failure */
    char *path;        /* the caller frees it, on failure too; symbolic links are resolved */
    bool is_exclusive; /* see vram_path_open */
    /* This process's own earlier log, which the file keeps; otherwise the file is empty and `is_log` is false. */
    struct vram_stored_header previous;
    bool follows_exec; /* that log had no trailer, and now has one */
    char *marker_path; /* for vram_claim_remove_marker; may be NULL */
};

/* Tries `name`, then NAME.PID, NAME.PID-2 and so on. `self` is the header that the log will have. */
struct vram_claim vram_claim_log_file(const char *name, enum vram_claim_policy policy,
                                      const struct vram_stored_header *self);

/* Without reliable locks, a marker keeps other processes away until the file has its header. This removes it, frees
 * `*marker_path` and sets it to NULL. `fd` is the file's, or -1 if nothing has been written. */
void vram_claim_remove_marker(char **marker_path, int fd);

/* Returns a free name for a file that accompanies `log_path`: with `suffix`, or with the pid and `suffix` if an
 * unrelated file has that name. It removes a file of this run, or an empty one, that has the name. */
char *vram_claim_companion_name(const char *log_path, const char *suffix, uint64_t run_id);

void vram_remove_buffer_file(const char *path); /* only if it is one, or is empty */
