/* Logs and explains an external allocation that has failed. No lock may be held. */
#pragma once

#include "runtime/external.h"

void vram_report_limit_failure(const struct vram_external_request *request);
/* Only logged: the limit had no part in it, and the program gets the same error without libvram. */
void vram_report_driver_failure(const struct vram_external_request *request);
/* The failure of a cache's segment is quiet, since the cache releases memory and retries. This is for when it gives up:
 * `request` is the block's. */
void vram_report_cache_failure(struct vram_external_request *request);
