/* The limit counters. Each GPU, each GPU's managed memory and pinned memory has one, and every driver allocation
 * charges it before the driver call: a pool's region or an external allocation alike. The charged bytes last as long as
 * the process, across vram_shutdown. A charge to a GPU's counter also counts against VRAM_JOB_LIMIT.
 *
 * All functions are thread-safe and do not call CUDA. `limit` may be NULL, which is unlimited.
 * Only the getters may be called under a pool's lock. */
#pragma once

#include "diagnosis/report.h"

struct vram_limit;

/* `device_key` is a CUDA ordinal, VRAM_PINNED_ID, or VRAM_FIRST_MANAGED_ID - ordinal. NULL for any other value. */
struct vram_limit *vram_limit_find(int device_key);
/* The key of a logical device: -1 for cpu:0. */
int vram_limit_get_key(const vram_gpu_info *device);

/* SIZE_MAX: none. Bytes that are already charged stay charged, even above the new limit. */
void vram_limit_set_bytes(struct vram_limit *limit, size_t limit_bytes);

/* Returns false, and charges nothing, if `bytes` would exceed the process's limit or the job's. */
bool vram_limit_charge(struct vram_limit *limit, size_t bytes);
/* Charges memory that the driver has already allocated, even above the limit. */
void vram_limit_force_charge(struct vram_limit *limit, size_t bytes);
void vram_limit_uncharge(struct vram_limit *limit, size_t bytes);

/* The lower of the process's limit and the job's, which is the total that a size query shows. SIZE_MAX: none. */
size_t vram_limit_get_bytes(const struct vram_limit *limit);
size_t vram_limit_get_charged_bytes(const struct vram_limit *limit);
/* The sum of all successful charges so far, which tells whether there has been one since an earlier call. */
size_t vram_limit_get_cumulative_bytes(const struct vram_limit *limit);
/* The largest charge that would succeed now. SIZE_MAX if there is no limit. */
size_t vram_limit_get_available_bytes(const struct vram_limit *limit);

/* ---- VRAM_JOB_LIMIT. All but the first do nothing for a counter that is in no job. ---- */

/* The most that a context is assumed to take until it is measured. */
#define VRAM_CONTEXT_ESTIMATE_BYTES (512 * VRAM_MIB)

/* With a NULL `job_name`, leaves the job. Loads NVML for a real GPU. A failure is VRAM_ERR_CONFIG. */
vram_status vram_limit_set_job(struct vram_limit *limit, const char *job_name, const vram_gpu_info *gpu,
                               size_t limit_bytes);
bool vram_limit_has_job(const struct vram_limit *limit);

/* Around a call that may create a context. The first charges an estimate, and returns false if that does not fit. A
 * context that is created with neither call is charged with the first allocation. */
bool vram_limit_begin_context(struct vram_limit *limit);
void vram_limit_end_context(struct vram_limit *limit, bool exists, size_t gpu_used_bytes);
bool vram_limit_has_context(const struct vram_limit *limit);
/* A context grows as it loads modules. `gpu_used_bytes` is the driver's figure for all processes, or
 * VRAM_UNKNOWN_BYTES. */
void vram_limit_measure_context_if_due(struct vram_limit *limit, size_t gpu_used_bytes);

/* The getters count a process that has ended until this is called, or a charge does not fit. */
void vram_limit_clear_ended_processes(struct vram_limit *limit);

struct vram_job_usage vram_limit_get_job_usage(const struct vram_limit *limit);
/* Sets the job_ fields of `info`. Call it before vram_diagnose_cause. */
void vram_limit_describe_job(const struct vram_limit *limit, struct vram_oom_info *info);
void vram_limit_publish_owners(struct vram_limit *limit, const struct vram_owner_usage *owners, size_t count);
/* Fills in `report->job_processes` for VRAM_CAUSE_JOB. The caller frees it. */
void vram_limit_list_job_processes(struct vram_limit *limit, struct vram_oom_report *report);

void vram_limit_after_fork_in_child(void);

/* All counters of the process. A second copy of libvram adopts the first copy's table before its first charge. */
struct vram_limit_table;
struct vram_limit_table *vram_limit_get_table(void);
void vram_limit_adopt_table(struct vram_limit_table *table);
