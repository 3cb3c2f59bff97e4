/* The table through which a job's processes share VRAM_JOB_LIMIT on one GPU: a mapped file in /dev/shm.
 *
 * Each process writes only its own slot, and holds a POSIX lock on the slot's byte of the file. The kernel drops that
 * lock when the process ends, so any other process can tell that the slot is stale and clear it. No process ever waits
 * for a lock, so a stopped or killed one cannot block the others.
 *
 * The caller serializes the calls on one job, except for the two getters. */
#pragma once

#include "diagnosis/report.h"

struct vram_job;

/* Opens or creates the table, and claims a slot. A failure is VRAM_ERR_CONFIG. A job is never closed, because the
 * getters take no lock; joining the same job again returns the same object. */
vram_status vram_job_join(const char *name, const char *gpu_uuid, struct vram_job **out);
const char *vram_job_get_name(const struct vram_job *job);

/* Adds `bytes` to this process's slot, unless the job's total would then exceed `limit_bytes`. */
bool vram_job_try_add(struct vram_job *job, size_t bytes, size_t limit_bytes);
void vram_job_set_own_bytes(struct vram_job *job, size_t bytes);
void vram_job_clear_stale_slots(struct vram_job *job);

size_t vram_job_get_used_bytes(const struct vram_job *job);
size_t vram_job_get_process_count(const struct vram_job *job); /* those that hold memory */

/* While any process is creating a context, a request that does not fit waits briefly for its measured size. */
void vram_job_set_creating_context(struct vram_job *job, bool is_creating);
/* The size of the context that a process of the job measured last, or 0. */
size_t vram_job_get_context_hint(const struct vram_job *job);
void vram_job_set_context_hint(struct vram_job *job, size_t bytes);

void vram_job_publish_owners(struct vram_job *job, const struct vram_owner_usage *owners, size_t count);
/* The other processes, largest first. Returns how many were stored. */
size_t vram_job_list_other_processes(struct vram_job *job, struct vram_job_process *processes, size_t capacity);

/* A forked child has none of its parent's locks, and claims its own slot at its first change. */
void vram_job_after_fork_in_child(void);
