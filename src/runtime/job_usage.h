/* What a process under VRAM_JOB_LIMIT tells the job's other processes and its own log. */
#pragma once

#include "pool/pool.h"

/* Call it after an allocation, with no lock held. It does nothing unless the limit has been charged since. */
void vram_publish_job_usage(struct vram_pool *pool);
