#include "views/failures.h"

#include "analysis/origins.h"
#include "cli/format.h"
#include "diagnosis/diagnosis.h"
#include "trace/line.h"
#include "views/trends.h"

#include <ctype.h>
#include <inttypes.h>

#define USE_EXPANDABLE_SEGMENTS "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."

/* In the log's own unit, so that users can search the log for it. */
static const char *describe_free_memory(const struct device_analysis *device, const struct failed_request *failed)
{
    if (failed->free_bytes == UNKNOWN)
        return NULL;
    if (device->process->format != FORMAT_VRAM && device->process->format != FORMAT_CNTK)
        return format_string("%s free", format_size(failed->free_bytes));
    const char *total =
        failed->total_bytes == UNKNOWN ? NULL : format_string("%" PRIu64 " MB", failed->total_bytes >> 20);
    return join_strings(format_string("%" PRIu64 " MB free", failed->free_bytes >> 20), " of ", total);
}

static const char *describe_request(const struct device_analysis *device, const struct failed_request *failed)
{
    const struct origin *origin = &failed->origin;
    struct call_chain callers = {0};
    for (size_t i = 1; i < get_user_depth(origin) && callers.length < CALLER_LEVELS; i++)
        callers.frames[callers.length++] = origin->path->details[i];
    const char *text = failed->bytes == UNKNOWN ? "A request of unknown size" : format_exact_size(failed->bytes);
    if (origin->rows != 1 || origin->cols != failed->bytes)
        text = join_strings(text, " for ", format_shape(origin));
    if (origin->site || origin->tag)
        text = join_strings(text, " from ", format_owner_name(&(struct owner){.origin = *origin}));
    text = join_strings(text, " called by ", format_call_chain(&callers));
    text = join_strings(format_string("%s, at %s", text, format_timestamp(device, failed->when)), ", with ",
                        describe_free_memory(device, failed));
    return format_string("%s.%s", text,
                         failed->failure.inferred ? " It is inferred: the log has no result for the request."
                         : failed->is_recovered   ? " The program freed memory and retried successfully."
                         : failed->failure.quiet  ? " The program expected it."
                                                  : "");
}

static uint64_t get_needed_bytes(const struct failed_request *failed)
{
    return known_or(failed->failure.needed_bytes, round_block_size(known_or(failed->bytes, UNKNOWN - 1)));
}

/* For the causes that the library itself diagnoses. */
static void explain_with_library(struct explanation *explanation, const struct device_analysis *device,
                                 const struct failed_request *failed, enum vram_cause cause)
{
    const struct failure *failure = &failed->failure;
    const struct vram_device_label label = {
        .id = device->id,
        .gpu_bytes = known_or(device->label.gpu_bytes, failed->total_bytes),
        .limit_bytes = device->label.limit_bytes,
        .is_partition = is_partition(device),
        .has_fraction = get_logged_setting(device->process, "VRAM_FRACTION"),
        .growth = device->label.growth,
    };
    const struct vram_oom_info info = {
        .cause = cause,
        .device = &label,
        .counters = {.free_bytes = known_or(failed->free_bytes, 0),
                     .total_bytes = known_or(failed->total_bytes, 0),
                     .reserved_bytes = known_or(failed->reserved_bytes, failed->live_bytes)},
        .needed_bytes = get_needed_bytes(failed),
        .used_bytes = known_or(failure->used_bytes, failed->live_bytes),
        .largest_free_block_bytes = known_or(failure->largest_free_block_bytes, 0),
        .untracked_bytes = known_or(failure->untracked_bytes, 0),
        .graph_bytes = failed->graph_bytes,
        .remappable_bytes = known_or(failure->remappable_bytes, 0),
        .job_limit_bytes = known_or(failure->job_limit_bytes, 0),
        .job_used_bytes = known_or(failure->job_used_bytes, 0),
        .external = device->process->preloaded,
    };
    char reason[1024], suggestion[1024];
    struct vram_text text = vram_text_init(reason, sizeof reason);
    vram_text_append_reason(&text, &info);
    text = vram_text_init(suggestion, sizeof suggestion);
    vram_text_append_suggestion(&text, &info);
    explanation->cause = format_string("%c%s.", toupper(reason[0]), reason + 1);
    explanation->suggestion = format_string("%s", suggestion);
}

/* For the causes that are inferred from another allocator's log. */
static void explain_inferred(struct explanation *explanation, const struct failed_request *failed)
{
    const char *cause = failed->failure.cause, *live = format_size(failed->live_bytes);
    if (strcmp(cause, "graphs") == 0) {
        explanation->cause = format_string("%s was unused, but in the private pools of CUDA graphs.",
                                           format_size(known_or(failed->failure.private_bytes, 0)));
        explanation->suggestion =
            "Delete finished graphs, or capture them into one pool: torch.cuda.graph(g, pool=...).";
    } else if (strcmp(cause, "fraction") == 0) {
        explanation->cause = format_string(
            "The GPU had enough free memory, so a per-process fraction probably rejected it, with %s live.", live);
        explanation->suggestion = "Raise torch.cuda.set_per_process_memory_fraction, or per_process_memory_fraction "
                                  "in PYTORCH_CUDA_ALLOC_CONF.";
    } else if (strcmp(cause, "fragmentation") == 0) {
        explanation->cause = format_string("Enough was free, but the largest free block was %s.",
                                           format_size(known_or(failed->failure.largest_free_block_bytes, 0)));
        explanation->suggestion = USE_EXPANDABLE_SEGMENTS;
    } else {
        uint64_t used_bytes = saturating_subtract(known_or(failed->total_bytes, 0), failed->free_bytes);
        bool is_full = strcmp(cause, "device") == 0;
        explanation->cause = format_string(is_full ? "The GPU had too little free memory, with %s live here."
                                                   : "The log does not give the cause; %s was live.",
                                           live);
        if (is_full && used_bytes / 2 > failed->live_bytes)
            explanation->cause =
                format_string("%s Another %s was held by blocks older than the log, or by other processes.",
                              explanation->cause, format_size(used_bytes - failed->live_bytes));
        else if (!is_full && failed->failure.inferred)
            explanation->cause = format_string("%s The log may only be truncated there.", explanation->cause);
        explanation->suggestion =
            format_string("Use less memory, or make at least %s available.",
                          format_size(saturating_add(failed->live_bytes, get_needed_bytes(failed))));
    }
}

/* PyTorch has released its unused segments before it fails, so what is still unused lies between tensors. */
static void add_cache_fragmentation(struct explanation *explanation, const struct failed_request *failed)
{
    const char *module = failed->origin.path ? failed->origin.path->module : NULL;
    uint64_t unused_bytes = saturating_subtract(known_or(failed->reserved_bytes, 0), failed->live_bytes);
    if (!module || strcmp(module, "PyTorch") != 0 || unused_bytes < failed->bytes)
        return;
    explanation->cause = format_string("%s PyTorch's cache had %s unused, but in smaller blocks or for other streams.",
                                       explanation->cause, format_size(unused_bytes));
    explanation->suggestion = format_string(USE_EXPANDABLE_SEGMENTS " Otherwise: %s", explanation->suggestion);
}

struct explanation explain_failure(const struct device_analysis *device, const struct failed_request *failed)
{
    struct explanation explanation = {.request = describe_request(device, failed)};
    enum vram_cause cause = 0;
    while (cause <= VRAM_CAUSE_JOB && strcmp(vram_cause_name(cause), failed->failure.cause) != 0)
        cause++;
    if (cause <= VRAM_CAUSE_JOB && device->process->format == FORMAT_VRAM && !failed->failure.inferred)
        explain_with_library(&explanation, device, failed, cause);
    else
        explain_inferred(&explanation, failed);
    add_cache_fragmentation(&explanation, failed);
    if (failed == device->first_failure && is_failure_from_growth(device)) {
        explanation.cause = format_string("Memory grew %s, by %s in all. At the failure: %s", describe_growth(device),
                                          format_size(device->growth.bytes), explanation.cause);
        /* Without marks, a set-up that is too large for the device looks the same as a leak. */
        bool may_be_set_up = !device->growth.is_per_step && strcmp(failed->failure.cause, "fragmentation") != 0;
        explanation.suggestion =
            format_string("Free or bound what %s allocates. %s%s", describe_contributor(device->growth.contributors),
                          may_be_set_up ? "If all of it is needed: " : "More memory only delays the failure.",
                          may_be_set_up ? explanation.suggestion : "");
    }
    return explanation;
}
