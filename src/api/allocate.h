#pragma once

#include "api/arguments.h"
#include "trace/event.h"

/* A plain allocation with the size, shape, type and tag of another. */
vram_status vram_allocate_like(void **out, const struct vram_allocation *model, vram_device *device,
                               struct vram_origin origin);

/* What a framework's adapter knows beyond a vram_request. */
struct vram_adapter_options {
    struct vram_site *site;
    uint64_t capture_group; /* see vram_capture */
};

vram_status vram_allocate_for_adapter(void **out, const vram_request *request, struct vram_adapter_options options);
