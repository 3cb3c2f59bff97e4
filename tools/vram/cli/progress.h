/* A bar on standard error, if that is a terminal and the work has lasted long enough to need one. */
#pragma once

#include <stdint.h>

/* Cheap enough for every few thousand events. With a `total` of 0 or UINT64_MAX, `done` is shown as a size. */
void progress_show(const char *activity, uint64_t done, uint64_t total);

/* Clears the bar. Call it before printing anything. */
void progress_end(void);
