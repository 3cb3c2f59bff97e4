/* The logs that share a name: LOG, and the LOG.PID files of the processes that found LOG taken. */
#pragma once

#include "readers/bytes/files.h"

/* Adds the logs of `path`'s launch to `found->files`, and those of other launches to `found->omitted_paths`. A path
 * that is not one of libvram's logs is added alone. */
void list_launch_logs(const char *path, struct log_files *found);

/* Is it the log, buffer or rotated file of a crashed run, whose name a later run has taken? */
bool is_superseded_by_restart(const char *path);
