#include "diagnosis/report.h"

#include "base/error.h"
#include "base/types.h"
#include "diagnosis/diagnosis.h"
#include "diagnosis/pending_report.h"
#include "trace/identity.h"
#include "trace/line.h"
#include "trace/log.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define SIZE(bytes) vram_format_size(bytes).text
#define ESCAPE(raw) vram_escape_for_stderr(raw).text
#define INDENT "vram:   "

enum { MAX_OOM_OWNERS = 5, MAX_LEAK_OWNERS = 10, MAX_REPORT_BYTES = 16384 };
enum { REPORT_BURST_COUNT = 5, REPORT_INTERVAL_SECONDS = 10 };

/* ---- Parts of both reports ---- */

static const char *get_plural_suffix(size_t count)
{
    return count == 1 ? "" : "s";
}

static void append_device(struct vram_text *text, const struct vram_device_label *device)
{
    vram_text_append(text, "%s", device->name);
    if (*device->partition)
        vram_text_append(text, " (partition %s)", device->partition);
}

static void append_this_process(struct vram_text *text)
{
    struct vram_identity self = vram_identify();
    if (self.rank >= 0)
        vram_text_append(text, "rank %ld, ", self.rank);
    vram_text_append(text, "pid %ld on host %s", self.pid, ESCAPE(self.host));
}

static bool is_address(const struct vram_site *site)
{
    return site && site->line == VRAM_NO_LINE;
}

/* The library resolves only a function's name, which may be a template's or a wrapper's. */
static void append_source_line_hint(struct vram_text *text)
{
    const char *preloads = getenv("LD_PRELOAD");
    vram_text_append(text, INDENT "For source lines and callers, build with -g and ");
    if (vram_log_level >= 2)
        vram_text_append(text, "run `vram report` on this run's log.\n");
    else
        vram_text_append(text, "run `vram run %s-- %s`.\n",
                         preloads && strstr(preloads, "vram_preload") ? "--preload " : "",
                         ESCAPE(program_invocation_name));
}

static void append_owners(struct vram_text *text, struct vram_owners *owners, size_t max_count,
                          const struct vram_site *request_site)
{
    struct vram_owner_usage largest[MAX_LEAK_OWNERS];
    size_t count = vram_owners_get_largest(owners, largest, max_count);
    struct vram_owner_usage rest = {.bytes = owners->bytes, .block_count = owners->block_count};
    bool has_address = is_address(request_site);
    for (const struct vram_owner_usage *usage = largest; usage < largest + count; usage++) {
        vram_text_append(text, INDENT "%10s in %zu block%s from ", SIZE(usage->bytes), usage->block_count,
                         get_plural_suffix(usage->block_count));
        vram_text_append_owner(text, usage->site, usage->tag);
        vram_text_append(text, "\n");
        rest.bytes -= usage->bytes;
        rest.block_count -= usage->block_count;
        has_address |= is_address(usage->site);
    }
    if (rest.block_count)
        vram_text_append(text, INDENT "%10s in %zu other block%s\n", SIZE(rest.bytes), rest.block_count,
                         get_plural_suffix(rest.block_count));
    if (has_address)
        append_source_line_hint(text);
}

/* One write, so that ranks that share a terminal do not interleave their lines. */
static void print_and_free(char *report)
{
    if (report)
        vram_write_all(STDERR_FILENO, report, strlen(report));
    free(report);
}

/* ---- The last error ---- */

static _Thread_local struct vram_oom_info last_oom;
static _Thread_local unsigned long last_oom_error_number;

static void append_request(struct vram_text *text, const struct vram_allocation *request)
{
    vram_text_append(text, "%s (%zu bytes", SIZE(request->bytes), request->bytes);
    if (request->type != VRAM_TYPE_NONE || request->rows != 1)
        vram_text_append(text, ", %zu x %zu %s", request->rows, request->cols, vram_types[request->type].name);
    vram_text_append(text, ")");
}

const struct vram_oom_info *vram_get_last_oom(void)
{
    return last_oom.device && last_oom_error_number == vram_get_error_count() ? &last_oom : NULL;
}

vram_status vram_set_oom_error(const struct vram_oom_info *info, const struct vram_allocation *request)
{
    char message[VRAM_ERROR_MAX];
    struct vram_text text = vram_text_init(message, sizeof message);
    append_device(&text, info->device);
    vram_text_append(&text, " is out of memory for a request of ");
    append_request(&text, request);
    vram_text_append(&text, ": ");
    vram_text_append_reason(&text, info);
    vram_set_error("%s (cause: %s).", message, vram_cause_name(info->cause));
    last_oom = *info;
    last_oom_error_number = vram_get_error_count();
    return VRAM_ERR_OUT_OF_MEMORY;
}

/* ---- Out of memory ---- */

static _Atomic uint64_t failure_count;
static _Atomic uint64_t unreported_count;
static _Atomic int64_t last_report_second;

bool vram_should_report_oom(void)
{
    struct timespec now;
    if (vram_defers_oom_reports && !vram_has_pending_report())
        return true;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    if (failure_count++ < REPORT_BURST_COUNT) {
        last_report_second = now.tv_sec;
        return true;
    }
    int64_t last = last_report_second;
    if (now.tv_sec - last >= REPORT_INTERVAL_SECONDS &&
        atomic_compare_exchange_strong(&last_report_second, &last, now.tv_sec))
        return true;
    unreported_count++;
    return false;
}

static void append_counters(struct vram_text *text, const struct vram_oom_info *info)
{
    const struct vram_device_label *device = info->device;
    vram_text_append(text, INDENT "%s: live %s, reserved %s", info->external ? "Memory" : "Pool",
                     SIZE(info->counters.live_bytes), SIZE(info->counters.reserved_bytes));
    if (!info->external)
        vram_text_append(text, ", largest free block %s", SIZE(info->largest_free_block_bytes));
    vram_text_append(text, ", limit %s", device->limit_bytes == SIZE_MAX ? "none" : SIZE(device->limit_bytes));
    vram_text_append(text, ", %s %s\n", device->id < 0 ? "host" : "GPU", SIZE(device->gpu_bytes));
}

static void append_other_processes(struct vram_text *text, const struct vram_gpu_process *processes, size_t count)
{
    if (count)
        vram_text_append(text, INDENT "Other processes on the GPU:\n");
    for (const struct vram_gpu_process *process = processes; count--; process++) {
        vram_text_append(text, INDENT "%10s in pid %u",
                         process->bytes == VRAM_UNKNOWN_BYTES ? "?" : SIZE(process->bytes), process->pid);
        if (*process->name)
            vram_text_append(text, " (%s)", ESCAPE(process->name));
        if (process->may_be_self)
            vram_text_append(text, ", unless that is this process, by its pid outside the container");
        vram_text_append(text, "\n");
    }
}

static void append_job_processes(struct vram_text *text, const struct vram_oom_report *report)
{
    if (!report->job.name)
        return;
    vram_text_append(text, INDENT "Job \"%s\": %s of %s in %zu process%s. This one's context takes %s.%s\n",
                     ESCAPE(report->job.name), SIZE(report->job.used_bytes), SIZE(report->job.limit_bytes),
                     report->job.process_count, report->job.process_count == 1 ? "" : "es",
                     SIZE(report->job.context_bytes), report->job_process_count ? " The biggest others:" : "");
    for (size_t i = 0; i < report->job_process_count; i++) {
        const struct vram_job_process *process = &report->job_processes[i];
        vram_text_append(text, INDENT "%10s in pid %ld", SIZE(process->bytes), process->pid);
        vram_text_append(text, process->rank >= 0 ? " (rank %ld)\n" : "\n", process->rank);
        for (const struct vram_job_owner *owner = process->owners;
             owner < process->owners + VRAM_JOB_OWNER_COUNT && owner->bytes; owner++) {
            vram_text_append(text, INDENT "    %10s from ", SIZE(owner->bytes));
            vram_text_append_owner_texts(text, owner->site, owner->is_address, owner->tag);
            vram_text_append(text, "\n");
        }
    }
}

static void append_rate_limit_note(struct vram_text *text)
{
    size_t count = atomic_exchange(&unreported_count, 0);
    if (count)
        vram_text_append(text, INDENT "%zu earlier failure%s had no report.\n", count, get_plural_suffix(count));
    if (failure_count == REPORT_BURST_COUNT)
        vram_text_append(text, INDENT "From here on, at most one failure is reported every %d seconds.\n",
                         REPORT_INTERVAL_SECONDS);
}

char *vram_format_oom_report(const struct vram_oom_report *report)
{
    const struct vram_oom_info *info = report->info;
    char *buffer = malloc(MAX_REPORT_BYTES);
    if (!buffer)
        return NULL;
    struct vram_text text = vram_text_init(buffer, MAX_REPORT_BYTES);
    vram_text_append(&text, "vram: ");
    append_device(&text, info->device);
    vram_text_append(&text, " is out of memory (");
    append_this_process(&text);
    vram_text_append(&text, ")\n" INDENT "Request: ");
    append_request(&text, report->request);
    vram_text_append(&text, " from ");
    vram_text_append_owner(&text, report->request->site, report->request->tag);
    vram_text_append(&text, "\n");
    append_counters(&text, info);
    if (report->owners->block_count)
        vram_text_append(&text, INDENT "Biggest owners:\n");
    append_owners(&text, report->owners, MAX_OOM_OWNERS, report->request->site);
    append_other_processes(&text, report->other_processes, report->other_process_count);
    append_job_processes(&text, report);
    vram_text_append(&text, INDENT "Cause: %s: ", vram_cause_name(info->cause));
    vram_text_append_reason(&text, info);
    vram_text_append(&text, ".\n" INDENT "Remedy: ");
    vram_text_append_suggestion(&text, info);
    vram_text_append(&text, "\n");
    append_rate_limit_note(&text);
    return buffer;
}

void vram_print_oom_report(const struct vram_oom_report *report)
{
    if (vram_defers_oom_reports)
        vram_set_pending_report(vram_format_oom_report(report), report->request->bytes);
    else
        print_and_free(vram_format_oom_report(report));
}

/* ---- Leaks ---- */

void vram_print_leaks(const struct vram_device_label *device, struct vram_owners *owners)
{
    char *buffer = owners->block_count ? malloc(MAX_REPORT_BYTES) : NULL;
    if (!buffer)
        return;
    struct vram_text text = vram_text_init(buffer, MAX_REPORT_BYTES);
    vram_text_append(&text, "vram: leaks on ");
    append_device(&text, device);
    vram_text_append(&text, ": %s (%zu bytes) in %zu block%s still live at exit (", SIZE(owners->bytes), owners->bytes,
                     owners->block_count, get_plural_suffix(owners->block_count));
    append_this_process(&text);
    vram_text_append(&text, ")\n");
    append_owners(&text, owners, MAX_LEAK_OWNERS, NULL);
    print_and_free(buffer);
}
