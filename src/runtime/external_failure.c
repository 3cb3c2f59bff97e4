#include "runtime/external_failure.h"

#include "diagnosis/diagnosis.h"
#include "diagnosis/pending_report.h"
#include "diagnosis/report.h"
#include "memory/limit.h"
#include "pool/failure.h"
#include "pool/inspect.h"
#include "runtime/marks.h"
#include "runtime/runtime.h"
#include "trace/log.h"

#include <stdlib.h>

enum rejecter { BY_DRIVER, BY_LIMIT, BY_FRAMEWORK };

/* This thread's latest failed request for a cache's segment. */
static _Thread_local struct segment_failure {
    bool has_happened;
    bool by_limit;
    bool is_limited;
    int device;
    size_t reserved_bytes;
} segment_failure;

/* Needs the pool's lock. */
static struct vram_oom_info describe_failure(const struct vram_pool *pool, const struct vram_external_request *request,
                                             const struct vram_device_label *label)
{
    const struct vram_provider *provider = vram_pool_get_provider(pool);
    size_t driver_bytes = provider->reserved_bytes + provider->external_bytes;
    size_t charged_bytes = vram_limit_get_charged_bytes(provider->limit) - request->charged_bytes;
    size_t needed_bytes = vram_max(request->reserved_bytes, request->required_bytes);
    struct vram_oom_info info = {
        .device = label,
        .counters = vram_pool_get_counters(pool),
        .needed_bytes = needed_bytes,
        .request_bytes = needed_bytes,
        .used_bytes = request->is_limited ? charged_bytes : driver_bytes,
        .growable_bytes = SIZE_MAX, /* a pool's fragmentation does not apply */
        .untracked_bytes = vram_provider_get_untracked_bytes(provider),
        .external = true,
        .quiet = request->cache_kind,
    };
    vram_limit_describe_job(provider->limit, &info);
    return info;
}

static void explain_failure(const struct vram_provider *provider, const struct vram_oom_info *info,
                            const struct vram_allocation *request)
{
    struct vram_owners owners = {0};
    VRAM_DEFER_OOM_REPORTS;
    if (!vram_should_report_oom())
        return;
    struct vram_oom_report report = {.info = info, .request = request, .owners = &owners};
    vram_provider_collect_owners(provider, &owners);
    vram_limit_list_job_processes(provider->limit, &report);
    vram_print_oom_report(&report);
    free(report.job_processes);
    vram_owners_clear(&owners);
}

static void report_failure(const struct vram_external_request *request, enum rejecter rejecter)
{
    bool by_limit = rejecter == BY_LIMIT;
    if (request->cache_kind)
        segment_failure =
            (struct segment_failure){true, by_limit, request->is_limited, request->device, request->reserved_bytes};
    vram_external_lock(); /* opens the log */
    vram_runtime_unlock();
    struct vram_pool *pool = vram_retain_external_pool(request->device);
    if (!pool)
        return;
    struct vram_provider *provider = vram_pool_get_provider(pool);
    if (!by_limit)
        vram_sample_untracked_memory(provider);

    /* The label of a partition has the partition's size, which does not apply to other libraries. */
    struct vram_device_label label = *vram_pool_get_label(pool);
    label.limit_bytes = by_limit ? vram_limit_get_bytes(provider->limit) : SIZE_MAX;
    vram_pool_lock(pool);
    struct vram_oom_info info = describe_failure(pool, request, &label);
    info.cause = vram_diagnose_cause(&info);
    if (by_limit && info.cause != VRAM_CAUSE_JOB) /* another thread may have freed memory since */
        info.cause = VRAM_CAUSE_LIMIT;
    else if (rejecter == BY_FRAMEWORK && info.needed_bytes <= info.counters.free_bytes)
        info.cause = VRAM_CAUSE_FRACTION;
    struct vram_oom_info logged_info = info;
    logged_info.device = vram_pool_get_label(pool); /* the event may outlive this call */
    if (vram_log_level)
        vram_log_event(&(struct vram_event){.kind = VRAM_EVENT_FAILURE,
                                            .counters = info.counters,
                                            .allocation = &request->allocation,
                                            .stream = request->stream,
                                            .oom_info = &logged_info});
    vram_pool_unlock(pool);
    if (by_limit)
        explain_failure(provider, &info, &request->allocation);
    vram_runtime_release_layout();
}

void vram_report_limit_failure(const struct vram_external_request *request)
{
    report_failure(request, BY_LIMIT);
}

void vram_report_driver_failure(const struct vram_external_request *request)
{
    if (vram_runtime.trace_level)
        report_failure(request, BY_DRIVER);
}

void vram_report_cache_failure(struct vram_external_request *request)
{
    struct segment_failure failure = segment_failure;
    segment_failure.has_happened = false;
    request->reserved_bytes = request->allocation.bytes;
    if (failure.has_happened) {
        request->device = failure.device;
        request->reserved_bytes = vram_max(failure.reserved_bytes, request->allocation.bytes);
        request->is_limited = failure.is_limited;
        report_failure(request, failure.by_limit ? BY_LIMIT : BY_DRIVER);
    } else if (request->device != VRAM_NO_DEVICE) {
        /* PyTorch sizes its fraction and its address ranges by the GPU's total, which is the limit if there is one. */
        request->is_limited = vram_get_external_limit_bytes(request->device) != SIZE_MAX;
        bool exceeds_limit = request->is_limited &&
                             request->reserved_bytes > vram_limit_get_available_bytes(vram_limit_find(request->device));
        report_failure(request, exceeds_limit ? BY_LIMIT : BY_FRAMEWORK);
    }
}
