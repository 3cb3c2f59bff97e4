/* Each element type's name in the log, and its size. */
#pragma once

#include "base/compiler.h"
#include "vram.h"

enum { VRAM_TYPE_COUNT = VRAM_UINT64 + 1 };

struct vram_type_info {
    const char *name;
    size_t bytes;
};

/* By vram_type. Untyped memory is "char". */
extern VRAM_HIDDEN const struct vram_type_info vram_types[VRAM_TYPE_COUNT];
