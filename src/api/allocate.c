/* The allocation calls. Each describes its request as a vram_call, and all share one path. */
#include "api/allocate.h"

#include "base/types.h"
#include "cuda/cuda.h"
#include "pool/failure.h"
#include "pool/fill.h"
#include "runtime/job_usage.h"
#include "runtime/thread.h"
#include "trace/log.h"

enum {
    DRIVER_ALIGNMENT = 256, /* all that cudaMalloc promises */
    PITCH_STEP = 512,
    MAX_RETRIES_WITHOUT_PROGRESS =
        16, /* of an out-of-memory callback that asks for a retry but frees nothing in the pool */
    KNOWN_FLAGS = VRAM_ZERO | VRAM_QUIET | VRAM_ASYNC | VRAM_STACK | VRAM_NO_WAIT | VRAM_GRAPH | VRAM_PAGE_ALIGNED |
                  VRAM_SAME_STREAM,
};

struct vram_call {
    struct vram_allocation allocation; /* a NULL site is the origin's, and a NULL tag the thread's */
    size_t alignment;
    vram_device *device;
    vram_stream stream;
    uint32_t flags;
    uint64_t capture_group;
};

/* A cleanup function, so it also runs if the callback throws. */
static void end_oom_callback(const vram_oom_callback *callback)
{
    if (!*callback)
        return;
    vram_thread.oom_pool = NULL;
    vram_runtime_lock();
    vram_runtime.running_oom_callback_count--;
    vram_runtime_update_fast_path();
    vram_runtime_unlock();
}

/* Returns whether to retry. The fast path is disabled meanwhile, since it would not record the callback's frees. */
static bool run_oom_callback(struct vram_pool *pool, size_t bytes)
{
    if (vram_thread.oom_pool)
        return false;
    vram_runtime_lock();
    __attribute__((cleanup(end_oom_callback))) vram_oom_callback callback = vram_runtime.oom_callback;
    void *context = vram_runtime.oom_context;
    vram_runtime.running_oom_callback_count += callback != NULL;
    vram_runtime_update_fast_path();
    vram_runtime_unlock();
    if (!callback)
        return false;
    vram_thread.oom_pool = pool;
    vram_thread.has_freed_in_oom_pool = false;
    return callback(vram_layout_handle(&vram_runtime.layout, pool), bytes, context);
}

static VRAM_COLD vram_status retry_or_report(struct vram_pool *pool, struct vram_pool_request *request, bool quiet)
{
    for (int retry_count = 0;
         retry_count < MAX_RETRIES_WITHOUT_PROGRESS && run_oom_callback(pool, request->allocation.bytes);) {
        retry_count += !vram_thread.has_freed_in_oom_pool;
        request->is_out_of_memory = false;
        vram_status status = vram_pool_allocate(pool, request);
        if (!request->is_out_of_memory)
            return status;
    }
    return vram_pool_report_failure(pool, request, quiet);
}

VRAM_INLINE vram_status allocate_or_report(struct vram_pool *pool, struct vram_pool_request *request, uint32_t flags)
{
    vram_status status = vram_pool_allocate(pool, request);
    return VRAM_UNLIKELY(request->is_out_of_memory) ? retry_or_report(pool, request, flags & VRAM_QUIET) : status;
}

/* Alignment, fills, debugging, injected failures and what tracing needs. */
static vram_status allocate_with_options(struct vram_pool *pool, struct vram_pool_request *request, size_t alignment,
                                         uint32_t flags)
{
    struct vram_runtime *runtime = &vram_runtime;
    uint32_t debug = runtime->debug & (VRAM_DEBUG_NAN | VRAM_DEBUG_GUARD);
    request->guard_bytes = debug & VRAM_DEBUG_GUARD ? VRAM_GUARD_BYTES : 0;
    request->alignment_mask = alignment > DRIVER_ALIGNMENT ? alignment - 1 : 0;
    request->allocation.alignment_log2 = (uint8_t)__builtin_popcountl(request->alignment_mask);
    size_t padding = 2 * request->guard_bytes + (request->alignment_mask & ~(size_t)(DRIVER_ALIGNMENT - 1));
    request->padded_bytes = vram_min(request->padded_bytes + padding, VRAM_BLOCK_MAX_BYTES);
    struct vram_provider *provider = vram_pool_get_provider(pool);
    if (provider->host_accessible)
        request->padded_bytes = vram_round_up(request->padded_bytes, provider->granule_bytes);

    if (runtime->settings.fail_at && ++runtime->request_count == runtime->settings.fail_at) {
        vram_pool_inject_failure(pool, request);
        return vram_pool_report_failure(pool, request, flags & VRAM_QUIET);
    }
    if (vram_log_level)
        vram_provider_sample_if_stale(vram_pool_get_provider(pool));
    vram_status status = allocate_or_report(pool, request, flags);
    if (status != VRAM_OK)
        return status;

    if (provider->ops->reset_block)
        status = provider->ops->reset_block(provider, request->allocation.pointer, request->allocation.bytes);
    bool should_zero = flags & VRAM_ZERO || runtime->debug & VRAM_DEBUG_ZERO;
    if (status == VRAM_OK && (should_zero || debug))
        status = vram_fill_new_block(pool, request, should_zero, debug);
    if (status != VRAM_OK)
        vram_pool_free(pool, &(struct vram_pool_free){.pointer = request->allocation.pointer,
                                                      .stream = VRAM_SYNCHRONOUS,
                                                      .no_wait = true,
                                                      .site = request->allocation.site});
    else if (runtime->placement.logged)
        vram_print_first_placement(pool, &request->allocation);
    return status;
}

static bool should_capture_stack(uint32_t flags)
{
    return vram_log_level >= (flags & VRAM_STACK ? 2 : 3);
}

static __attribute__((noinline)) vram_status allocate_slow(void **out, const struct vram_call *call,
                                                           struct vram_origin origin)
{
    if (VRAM_UNLIKELY(!out))
        return VRAM_NULL_ARGUMENT("out");
    *out = NULL;
    bool is_fast_path = atomic_load_explicit(&vram_runtime.fast_path, memory_order_acquire);
    vram_status status = VRAM_LIKELY(is_fast_path) ? VRAM_OK : vram_start();
    if (VRAM_UNLIKELY(status != VRAM_OK || call->allocation.bytes == 0))
        return status;

    const struct vram_thread *thread = &vram_thread;
    struct vram_pool *pool = NULL;
    if (VRAM_UNLIKELY((status = vram_select(thread, call->device, &pool)) != VRAM_OK))
        return status;
    if (VRAM_UNLIKELY((status = vram_pool_check_device(pool)) != VRAM_OK))
        return status;

    struct vram_oom_info oom_info;
    struct vram_pool_request request = {
        .allocation = call->allocation,
        .stream = vram_default_stream(call->flags & VRAM_ASYNC),
        .padded_bytes = vram_min(call->allocation.bytes, VRAM_BLOCK_MAX_BYTES),
        .oom_info = &oom_info,
        .no_wait = call->flags & VRAM_NO_WAIT,
        .is_page_aligned = call->flags & VRAM_PAGE_ALIGNED && call->allocation.bytes >= VRAM_DRIVER_PAGE_BYTES,
    };
    struct vram_capture capture;
    if (request.stream.id == VRAM_LEGACY_STREAM && vram_is_legacy_stream(call->stream))
        vram_pool_check_context(pool, &request.stream);
    if (!vram_is_legacy_stream(call->stream) &&
        (status = vram_pool_identify_stream(pool, call->stream, &request.stream)) != VRAM_OK) {
        if (status != VRAM_ERR_CAPTURING || !(call->flags & VRAM_GRAPH) ||
            (status = vram_pool_find_capture(pool, &request.stream, &capture)) != VRAM_OK)
            return status;
        capture.group = call->capture_group;
        request.capture = &capture;
    }
    bool is_host_accessible = vram_pool_get_provider(pool)->host_accessible;
    if (VRAM_UNLIKELY(is_host_accessible) && !request.capture) /* the CPU is on no stream */
        request.stream = VRAM_SYNCHRONOUS;
    request.allocation.tag = call->allocation.tag ? call->allocation.tag : thread->tag;
    if (!request.allocation.site)
        request.allocation.site = vram_site_from(origin, !is_fast_path && should_capture_stack(call->flags));
    if (VRAM_UNLIKELY(!request.allocation.site))
        return VRAM_FAIL_NO_HOST_MEMORY();
    const struct vram_tag *thread_tag =
        is_fast_path || request.allocation.tag ? NULL : (request.allocation.tag = vram_acquire_thread_tag());

    if (VRAM_LIKELY(is_fast_path && !is_host_accessible && !call->alignment && !(call->flags & VRAM_ZERO)))
        status = allocate_or_report(pool, &request, call->flags);
    else
        status = allocate_with_options(pool, &request, call->alignment, call->flags);
    if (VRAM_LIKELY(status == VRAM_OK))
        *out = request.allocation.pointer;
    vram_tag_release(thread_tag);
    if (VRAM_UNLIKELY(request.needed_growth))
        vram_publish_job_usage(pool);
    vram_log_flush();
    return status;
}

/* Serves an ordinary request that has a free block which needs no wait. False, with nothing changed, for any other.
 * `model` is as for vram_pool_allocate_fast; a NULL site there is the origin's, and a NULL tag the thread's. */
VRAM_INLINE bool allocate_fast(void **out, size_t bytes, uint32_t flags, vram_stream handle, vram_device *device,
                               const struct vram_allocation *model, struct vram_origin origin)
{
    if (VRAM_UNLIKELY(!atomic_load_explicit(&vram_runtime.fast_path, memory_order_acquire) || !out ||
                      flags & (VRAM_ZERO | VRAM_PAGE_ALIGNED) || bytes - 1 >= VRAM_BLOCK_MAX_BYTES))
        return false;
    struct vram_site *site = model->site ? model->site : vram_site_from(origin, false);
    struct vram_allocation tagged_model;
    if (VRAM_UNLIKELY(vram_runtime.any_push)) {
        const struct vram_thread *thread = &vram_thread;
        device = device ? device : thread->device;
        tagged_model = *model;
        tagged_model.tag = model->tag ? model->tag : thread->tag;
        model = &tagged_model;
    }
    struct vram_pool *pool = device ? vram_layout_pool(&vram_runtime.layout, device) : vram_runtime.only_gpu;
    int ordinal;
    if (!pool && !device && vram_runtime.has_real_gpus && vram_cuda_get_current_ordinal(&ordinal) == VRAM_OK)
        pool = vram_layout_first_pool(&vram_runtime.layout, ordinal);
    if (VRAM_UNLIKELY(!site || !pool || (device && vram_pool_get_provider(pool)->host_accessible)))
        return false;
    struct vram_stream_ref stream = vram_default_stream(flags & VRAM_ASYNC);
    if (vram_is_legacy_stream(handle))
        vram_pool_check_context(pool, &stream);
    else if (vram_pool_get_gpu(pool)->sticky_error || vram_pool_identify_stream(pool, handle, &stream) != VRAM_OK)
        return false;
    return vram_pool_allocate_fast(pool, out, bytes, stream.id, site, model);
}

/* Takes scalars, so that the fast path need not lay a vram_call out in memory. */
static __attribute__((noinline)) vram_status allocate_bytes_slow(void **out, size_t bytes, uint32_t flags,
                                                                 vram_stream stream, const char *file, int line,
                                                                 const void *caller)
{
    struct vram_call call = {
        .allocation = {.bytes = bytes, .rows = 1, .cols = bytes}, .stream = stream, .flags = flags};
    return allocate_slow(out, &call, (struct vram_origin){file, line, caller});
}

VRAM_INLINE vram_status allocate_bytes(void **out, size_t bytes, uint32_t flags, vram_stream stream,
                                       struct vram_origin origin)
{
    if (VRAM_LIKELY(allocate_fast(out, bytes, flags, stream, NULL, &vram_untyped_models[VRAM_NOT_FOR_GRAPHS], origin)))
        return VRAM_OK;
    return allocate_bytes_slow(out, bytes, flags, stream, origin.file, origin.line, origin.caller);
}

/* One copy of the path serves all the calls that have more to work out first. */
static vram_status allocate_checked(void **out, vram_status argument_status, const struct vram_call *call,
                                    struct vram_origin origin)
{
    if (argument_status != VRAM_OK) {
        if (out)
            *out = NULL;
        return argument_status;
    }
    if (!call->alignment &&
        allocate_fast(out, call->allocation.bytes, call->flags, call->stream, call->device, &call->allocation, origin))
        return VRAM_OK;
    return allocate_slow(out, call, origin);
}

vram_status vram_allocate_like(void **out, const struct vram_allocation *model, vram_device *device,
                               struct vram_origin origin)
{
    struct vram_call call = {.allocation = *model, .device = device};
    call.allocation.kind = call.allocation.graph_use = call.allocation.alignment_log2 = 0;
    call.allocation.is_same_stream = false;
    call.allocation.site = NULL;
    return allocate_checked(out, VRAM_OK, &call, origin);
}

static vram_status describe_allocation(const vram_request *request, struct vram_allocation *out)
{
    if ((unsigned)request->type >= VRAM_TYPE_COUNT)
        return VRAM_FAIL(VRAM_ERR_INVALID_ARGUMENT, "%d is not a vram_type.", (int)request->type);
    const struct vram_type_info *type = &vram_types[request->type];
    *out = (struct vram_allocation){
        .bytes = request->bytes, .rows = 1, .cols = request->bytes / type->bytes, .type = request->type};
    if (!request->rows && !request->cols)
        return VRAM_OK;

    size_t column_length = request->leading_dimension ? request->leading_dimension : request->rows;
    size_t bytes = 0;
    if (column_length < request->rows)
        return VRAM_FAIL(VRAM_ERR_INVALID_ARGUMENT, "A leading dimension of %zu is less than the matrix's %zu rows.",
                         column_length, request->rows);
    if (request->rows && (__builtin_mul_overflow(column_length, request->cols, &bytes) ||
                          __builtin_mul_overflow(bytes, type->bytes, &bytes)))
        return VRAM_FAIL(VRAM_ERR_INVALID_ARGUMENT,
                         "The size of a %zu x %zu %s matrix overflows size_t. Is one of the two negative?",
                         column_length, request->cols, type->name);
    if (request->bytes && request->bytes < bytes)
        return VRAM_FAIL(VRAM_ERR_INVALID_ARGUMENT, "A %zu x %zu %s matrix needs %zu bytes, but the request gives %zu.",
                         request->rows, request->cols, type->name, bytes, request->bytes);
    out->bytes = vram_max(bytes, request->bytes);
    out->rows = request->rows;
    out->cols = request->cols;
    out->leading_dimension = request->leading_dimension;
    return VRAM_OK;
}

/* A later header may have fields that this library does not know. Left zero, they ask for nothing. */
static vram_status read_request(const vram_request *caller_request, size_t size, vram_request *request)
{
    if (!caller_request)
        return VRAM_NULL_ARGUMENT("request");
    memcpy(request, caller_request, vram_min(size, sizeof *request));
    bool has_unknown_field = request->flags & ~(uint32_t)KNOWN_FLAGS;
    for (size_t i = sizeof *request; i < size; i++)
        has_unknown_field |= ((const char *)caller_request)[i] != 0;
    if (has_unknown_field)
        return VRAM_FAIL(VRAM_ERR_INVALID_ARGUMENT, "The request has a flag or a field that libvram %s does not know.",
                         vram_version());
    if (request->alignment & (request->alignment - 1))
        return VRAM_FAIL(VRAM_ERR_INVALID_ARGUMENT, "An alignment of %zu is not a power of two.", request->alignment);
    if (request->stream && !(request->flags & VRAM_ASYNC))
        return VRAM_FAIL(VRAM_ERR_INVALID_ARGUMENT, "The request has a stream but not the flag VRAM_ASYNC.");
    return VRAM_OK;
}

static vram_status copy_tag(const char *text, const struct vram_tag **tag)
{
    vram_status status = vram_start();
    return status != VRAM_OK || (*tag = vram_tag_intern(text)) ? status : VRAM_FAIL_NO_HOST_MEMORY();
}

static vram_status allocate_request(void **out, const vram_request *caller_request, size_t size,
                                    struct vram_origin origin, struct vram_adapter_options options)
{
    vram_request request = {0};
    vram_status status = read_request(caller_request, size, &request);
    struct vram_call call = {
        .alignment = request.alignment, .device = request.device, .stream = request.stream, .flags = request.flags};
    if (status == VRAM_OK)
        status = describe_allocation(&request, &call.allocation);
    call.allocation.site = options.site;
    call.capture_group = options.capture_group;
    call.allocation.is_same_stream = request.flags & VRAM_SAME_STREAM;
    call.allocation.graph_use = request.flags & VRAM_GRAPH ? VRAM_FOR_GRAPHS : VRAM_NOT_FOR_GRAPHS;
    if (status == VRAM_OK && request.tag)
        status = copy_tag(request.tag, &call.allocation.tag);
    if (request.caller)
        origin = (struct vram_origin){.caller = request.caller};
    status = allocate_checked(out, status, &call, origin);
    vram_tag_release(call.allocation.tag);
    return status;
}

vram_status vram_allocate_for_adapter(void **out, const vram_request *request, struct vram_adapter_options options)
{
    return allocate_request(out, request, sizeof *request, VRAM_ORIGIN(NULL, 0), options);
}

static vram_status allocate_matrix(void **out, size_t rows, size_t cols, vram_type type, struct vram_origin origin)
{
    struct vram_call call = {0};
    vram_status status =
        describe_allocation(&(vram_request){.rows = rows, .cols = cols, .type = type}, &call.allocation);
    return allocate_checked(out, status, &call, origin);
}

static vram_status allocate_pitched(void **out, size_t *pitch, size_t width, size_t height, struct vram_origin origin)
{
    size_t padded_width = vram_round_up(width, PITCH_STEP);
    struct vram_call call = {.allocation = {.rows = height, .cols = width, .leading_dimension = padded_width}};
    vram_status status = pitch ? VRAM_OK : VRAM_NULL_ARGUMENT("pitch");
    if (padded_width < width || __builtin_mul_overflow(padded_width, height, &call.allocation.bytes))
        status =
            VRAM_FAIL(VRAM_ERR_INVALID_ARGUMENT,
                      "The size of %zu rows of %zu bytes overflows size_t. Is one of the two negative?", height, width);
    status = allocate_checked(out, status, &call, origin);
    if (pitch)
        *pitch = status == VRAM_OK ? padded_width : 0;
    return status;
}

vram_status vram_malloc_at(void **out, size_t bytes, const char *file, int line)
{
    return allocate_bytes(out, bytes, 0, NULL, VRAM_ORIGIN(file, line));
}

vram_status vram_malloc_async_at(void **out, size_t bytes, vram_stream stream, const char *file, int line)
{
    return allocate_bytes(out, bytes, VRAM_ASYNC, stream, VRAM_ORIGIN(file, line));
}

vram_status vram_malloc_matrix_at(void **out, size_t rows, size_t cols, vram_type type, const char *file, int line)
{
    return allocate_matrix(out, rows, cols, type, VRAM_ORIGIN(file, line));
}

vram_status vram_malloc_pitch_at(void **out, size_t *pitch, size_t width_bytes, size_t height, const char *file,
                                 int line)
{
    return allocate_pitched(out, pitch, width_bytes, height, VRAM_ORIGIN(file, line));
}

/* Valid, and with no more than a size, a stream and a device: what vram.hpp and most wrappers send. */
VRAM_INLINE bool is_untyped_request(const vram_request *request, size_t size)
{
    const uint32_t flags = VRAM_ASYNC | VRAM_STACK | VRAM_GRAPH | VRAM_QUIET | VRAM_NO_WAIT;
    return request && size == sizeof *request && !request->rows && !request->cols && !request->alignment &&
           !request->tag && !request->type && !request->caller && !(request->flags & ~flags) &&
           (request->flags & VRAM_ASYNC || !request->stream);
}

vram_status vram_allocate_at(void **out, const vram_request *request, size_t request_size, const char *file, int line)
{
    if (is_untyped_request(request, request_size) &&
        VRAM_LIKELY(
            allocate_fast(out, request->bytes, request->flags, request->stream, request->device,
                          &vram_untyped_models[request->flags & VRAM_GRAPH ? VRAM_FOR_GRAPHS : VRAM_NOT_FOR_GRAPHS],
                          VRAM_ORIGIN(file, line))))
        return VRAM_OK;
    return allocate_request(out, request, request_size, VRAM_ORIGIN(file, line), (struct vram_adapter_options){0});
}

/* The brackets keep the header's macros away. */
vram_status(vram_malloc)(void **out, size_t bytes)
{
    return allocate_bytes(out, bytes, 0, NULL, VRAM_ORIGIN(NULL, 0));
}

vram_status(vram_malloc_async)(void **out, size_t bytes, vram_stream stream)
{
    return allocate_bytes(out, bytes, VRAM_ASYNC, stream, VRAM_ORIGIN(NULL, 0));
}

vram_status(vram_malloc_matrix)(void **out, size_t rows, size_t cols, vram_type type)
{
    return allocate_matrix(out, rows, cols, type, VRAM_ORIGIN(NULL, 0));
}

vram_status(vram_malloc_pitch)(void **out, size_t *pitch, size_t width_bytes, size_t height)
{
    return allocate_pitched(out, pitch, width_bytes, height, VRAM_ORIGIN(NULL, 0));
}

vram_status(vram_allocate)(void **out, const vram_request *request)
{
    return allocate_request(out, request, VRAM_SIZE_THROUGH(vram_request, caller), VRAM_ORIGIN(NULL, 0),
                            (struct vram_adapter_options){0});
}

vram_status vram_set_oom_callback(vram_oom_callback callback, void *context)
{
    vram_status status = vram_runtime_lock();
    if (status != VRAM_OK)
        return status;
    vram_runtime.oom_callback = callback;
    vram_runtime.oom_context = context;
    vram_runtime_unlock();
    return VRAM_OK;
}
