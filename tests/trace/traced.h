/* What the tests of the log share. */
#pragma once

#include "support/support.h"

#include <sys/types.h>

#define LOG "run.log"

/* A simulated 2 GiB GPU, traced to LOG, with stderr captured. */
void given_log_at_level(int level);

void *allocate_block(size_t bytes);
/* So many allocations, each freed at once. */
void allocate_and_free(size_t pairs);
/* With a request that should_fail quietly. */
void flush_log(void);

/* The first line that has this part, without its newline. Valid until the next call, as is `format_text`. */
const char *find_line(const char *text, const char *part);
const char *format_text(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Without its newline. */
const char *get_last_line(const char *text);

size_t get_file_size(const char *path); /* 0 if there is none */
bool file_exists(const char *path);
int find_descriptor(const char *path); /* -1 if it is not open */
void write_file(const char *path, const char *text);

/* Runs the function in a forked child, which then exits as a program does. Returns its pid once it has gone. */
pid_t run_in_child(void (*function)(void));
