#pragma once

#include "vram_adapters.h"

#include "api/arguments.h"

/* vram_cuda.h requests this size only to set cudart's last error. */
#define VRAM_ERROR_SETTING_BYTES ((size_t)1 << 62)

/* vram_port_allocate. `site` replaces the origin's, unless it is NULL. */
vram_port_answer vram_serve_allocation(void **out, vram_request request, struct vram_origin origin,
                                       struct vram_site *site);
