#include "base/types.h"

const struct vram_type_info vram_types[VRAM_TYPE_COUNT] = {
    [VRAM_TYPE_NONE] = {"char", 1},
    [VRAM_CHAR] = {"char", 1},
    [VRAM_INT] = {"int", 4},
    [VRAM_FLOAT] = {"float", 4},
    [VRAM_DOUBLE] = {"double", 8},
    [VRAM_COMPLEX_FLOAT] = {"complex_float", 8},
    [VRAM_COMPLEX_DOUBLE] = {"complex_double", 16},
    [VRAM_HALF] = {"half", 2},
    [VRAM_BFLOAT16] = {"bfloat16", 2},
    [VRAM_INT8] = {"int8", 1},
    [VRAM_UINT8] = {"uint8", 1},
    [VRAM_INT16] = {"int16", 2},
    [VRAM_UINT16] = {"uint16", 2},
    [VRAM_INT32] = {"int32", 4},
    [VRAM_UINT32] = {"uint32", 4},
    [VRAM_INT64] = {"int64", 8},
    [VRAM_UINT64] = {"uint64", 8},
};
