/* An output file that appears whole or not at all, and never in place of a log. One may be open at a time.
 * A function that returns false has printed an error. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

struct output {
    FILE *stream;
    const char *path;
    char *target;    /* the path, through any symbolic link */
    char *temporary; /* NULL for standard output, a pipe or a device, which are written directly */
};

/* `path` is NULL or "-" for standard output. `inputs` are the paths as typed, so that a clash shows before long work.
 */
bool output_open(struct output *output, const char *path, char *const *inputs, size_t input_count);
bool output_can_open(const char *path); /* for a check before work that gives the inputs */

/* `files_read` also has what the readers found by themselves: a directory's logs, rotated files, buffer files. */
bool output_commit(struct output *output, const char *const *files_read, size_t file_count);
void output_discard(struct output *output);
