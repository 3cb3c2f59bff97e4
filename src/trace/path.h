/* From VRAM_TRACE_FILE to an open file that no other process writes. Paths are on the heap, as PATH_MAX bytes are too
 * many for a small thread stack. A function that returns one gives NULL if the host is out of memory. */
#pragma once

#include "base/compiler.h"

#include <stdbool.h>
#include <stdlib.h>
#include <sys/stat.h>

static inline void vram_free_string(char **string)
{
    free(*string);
}

/* Declares a `char *` that is freed at the end of its block. */
#define VRAM_SCOPED_STRING __attribute__((cleanup(vram_free_string))) char *

char *vram_path_format(const char *format, ...) VRAM_PRINTF(1);
/* Replaces %p, %h, %r, %j and %%. The result is absolute, so that it stays valid after a chdir. */
char *vram_path_expand(const char *pattern);
/* Creates the directories that lead to `path`. Returns the errno of a failure, or 0. */
int vram_path_create_directories(const char *path);

/* Opens for appending, and keeps the contents. `*is_exclusive` says that it is a regular file, now locked; otherwise it
 * is a pipe, a device, or the file behind stdout or stderr. Returns -1 with errno set: EWOULDBLOCK if another process
 * has locked it. */
int vram_path_open(const char *path, bool *is_exclusive);
/* Likewise for a new file: never one that exists, or through a symbolic link. */
int vram_path_create(const char *path, mode_t mode);
void vram_path_unlock(int fd);
/* False if the lock on `fd`, which vram_path_open has returned as exclusive, may not exclude another process. */
bool vram_path_has_reliable_lock(int fd);

static inline bool vram_is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* Does `path` lead to that file? */
bool vram_path_matches(const char *path, const struct stat *file);
