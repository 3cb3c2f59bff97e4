/* What the readers reject, set well above real use. docs/inputs.md states the same figures. */
#pragma once

#include "base/compiler.h"

#define LINE_LIMIT_BYTES VRAM_MIB
#define BLOCK_LIMIT_BYTES ((uint64_t)1 << 56) /* for a request that succeeded */
#define PICKLE_LIMIT_BYTES (2 * VRAM_GIB)

enum {
    PROCESS_LIMIT = 65536,
    DEVICE_LIMIT = 4096,
    FRAME_LIMIT = 256,       /* outer frames beyond it are left off */
    MARK_NAME_LIMIT = 50000, /* further names lose their digits */
    PICKLE_DEPTH_LIMIT = 100,
    GPU_LIMIT = 256,        /* in a snapshot */
    SEGMENT_LIMIT = 100000, /* likewise, of one GPU at one time */
};
