/* Writes the names of a log's frames into it, so that it outlives the binaries. */
#pragma once

#include "readers/log/modules.h"

struct resolution {
    const char *name;    /* of the file; safe to print, like the problem */
    const char *problem; /* why it was left as it is, as a message; or NULL */
    struct frame_counts frames;
};

/* `report_result` is called for each file of a log. False, with the reading's error set, if the paths hold no log or
 * one is unreadable. The reading needs no sink. `has_job_ended` vouches for the jobs of other hosts. */
bool resolve_files(struct reading *reading, char *const *paths, size_t path_count, bool has_job_ended,
                   void (*report_result)(void *context, const struct resolution *resolution), void *context);
