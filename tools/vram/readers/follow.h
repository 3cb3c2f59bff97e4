/* Reads logs while their jobs write them: through rotation, and with the ranks that join a directory later. */
#pragma once

#include "readers/read.h"

/* Reads nothing yet. The paths are files or directories, which may still be missing or empty. */
struct follower *follow_logs(struct reading *reading, char *const *paths, size_t path_count);

/* Sends what is new to the reading's sink, and brings its processes and notes up to date. It never waits. True if
 * anything has changed. A file that cannot be read gets a note; only a path that can never be followed sets the
 * reading's error. */
bool follow_poll(struct follower *follower);

/* Sends the sink what was held back, such as a last line with no end. */
void follow_end(struct follower *follower);
