#pragma once

#include "pool/inspect.h"

/* As vram_locate_pointer, for any caller at any time. */
enum vram_pointer_class vram_classify_pointer(const void *pointer, struct vram_location *location);
