/* Reports of failed allocations and of leaks. No lock may be held. */
#pragma once

#include "pool/pool.h"

/* Fails the request even if it fits, for VRAM_FAIL_AT. */
void vram_pool_inject_failure(struct vram_pool *pool, struct vram_pool_request *request);

/* Counts and logs a failure that is final, explains it on stderr and sets the last error. Returns its status. */
vram_status vram_pool_report_failure(struct vram_pool *pool, const struct vram_pool_request *request, bool quiet);

/* Adds the blocks of all of the provider's pools. */
void vram_provider_collect_owners(const struct vram_provider *provider, struct vram_owners *owners);

void vram_pool_report_leaks(struct vram_pool *pool);
