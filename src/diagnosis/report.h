/* What the library reports at any trace level: why an allocation failed, and which blocks were never freed. */
#pragma once

#include "diagnosis/owners.h"

enum { VRAM_MAX_REPORTED_PROCESSES = 4 };

/* A process that holds memory on a GPU, as NVML reports it. */
struct vram_gpu_process {
    size_t bytes; /* may be VRAM_UNKNOWN_BYTES */
    unsigned pid;
    bool may_be_self; /* in a container, where NVML reports the host's pids */
    char name[64];
};

/* A job's figures on one GPU. */
struct vram_job_usage {
    const char *name; /* lives as long as the process */
    size_t limit_bytes;
    size_t used_bytes;
    size_t context_bytes; /* this process's */
    size_t process_count;
};

enum { VRAM_JOB_OWNER_COUNT = 3 };

/* Another process of the job, as it describes itself in shared memory. */
struct vram_job_process {
    size_t bytes;
    long pid;
    long rank; /* -1 if unknown */
    struct vram_job_owner {
        size_t bytes; /* 0: unused */
        bool is_address;
        char site[183];
        char tag[48];
    } owners[VRAM_JOB_OWNER_COUNT];
};

struct vram_oom_report {
    const struct vram_oom_info *info;
    const struct vram_allocation *request;
    struct vram_owners *owners;
    const struct vram_gpu_process *other_processes; /* for VRAM_CAUSE_OUTSIDE */
    size_t other_process_count;
    struct vram_job_usage job; /* these three are for VRAM_CAUSE_JOB */
    struct vram_job_process *job_processes;
    size_t job_process_count;
};

/* Sets the last error to one sentence with the request, the device and the cause. Returns VRAM_ERR_OUT_OF_MEMORY. */
vram_status vram_set_oom_error(const struct vram_oom_info *info, const struct vram_allocation *request);
/* The failure behind this thread's last error, or NULL if that was another error. Valid until vram_shutdown. */
const struct vram_oom_info *vram_get_last_oom(void);

/* The rate limit on reports. Call it first, because collecting the owners is slow. */
bool vram_should_report_oom(void);
/* Whole lines, each starting with "vram: ". The caller frees the result, which is NULL if the host is out of memory. */
char *vram_format_oom_report(const struct vram_oom_report *report);
void vram_print_oom_report(const struct vram_oom_report *report);

void vram_print_leaks(const struct vram_device_label *device, struct vram_owners *owners);
