/* Names what a file is instead of a log, and says what to do about it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define KNOWN_FORMATS "vram reads its own logs, CNTK's, RMM's CSV, PyTorch's memory snapshots and \"a ID BYTES\" lines."

struct unsupported_format {
    const char *signature;
    bool may_hold_log; /* so a directory is not whole without it */
    const char *message;
};

/* Each gives NULL if it cannot tell. The data is terminated. */
const struct unsupported_format *identify_unsupported_data(const char *path, const char *data,
                                                           size_t length); /* by a file's first bytes */
const struct unsupported_format *
identify_unsupported_text(const char *text); /* no proof: a log may be among other programs' output */
