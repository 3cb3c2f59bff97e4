#pragma once

#include <stddef.h>

/* Writes function names and lines into the logs of a launch that has ended. It prints only why one cannot be rewritten.
 */
void resolve_launch_logs(char *const *paths, size_t path_count);
