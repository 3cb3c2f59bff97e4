#include "frameworks/torch/tracing.h"

#include "base/error.h"
#include "frameworks/caches.h"
#include "frameworks/torch/imports.h"
#include "runtime/cached_blocks.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define ALLOCATOR_LIBRARY "libc10_cuda.so"

/* A mangled name spells out the parameters, so a version that changes them is not found. */
#define REPORT_USAGE "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"
#define REPORT_FAILURE "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE"
#define GET_CURRENT_STREAM "_ZN3c104cuda20getCurrentCUDAStreamEa"
#define GET_STREAM_HANDLE "_ZNK3c104cuda10CUDAStream6streamEv"

/* c10::Device and c10::cuda::CUDAStream */
struct torch_device {
    int8_t type;
    int8_t index;
};

struct torch_stream {
    struct torch_device device;
    int64_t id;
};

static void (*report_usage)(void *, int64_t, size_t, size_t, struct torch_device);
static void (*report_failure)(int64_t, size_t, size_t, struct torch_device);
static struct torch_stream (*get_current_stream)(int8_t);
static vram_stream (*get_stream_handle)(const struct torch_stream *);
static bool is_tracing;

static void log_request(void *pointer, int64_t bytes, struct torch_device device)
{
    struct torch_stream stream = get_current_stream(device.index);
    vram_cache_log_request(VRAM_KIND_PYTORCH, device.index, pointer, (size_t)bytes, get_stream_handle(&stream));
}

/* `bytes` is the block's size, as torch.cuda.memory_allocated counts it. It is negative for a free. */
static void intercept_usage(void *pointer, int64_t bytes, size_t live_bytes, size_t reserved_bytes,
                            struct torch_device device)
{
    if (bytes > 0)
        log_request(pointer, bytes, device);
    else
        vram_cached_block_remove(pointer);
    report_usage(pointer, bytes, live_bytes, reserved_bytes, device);
}

static void intercept_failure(int64_t bytes, size_t live_bytes, size_t reserved_bytes, struct torch_device device)
{
    log_request(NULL, bytes, device);
    report_failure(bytes, live_bytes, reserved_bytes, device);
}

static void start_tracing(void)
{
    const char *no_caching = getenv("PYTORCH_NO_CUDA_MEMORY_CACHING");
    if (no_caching && strcmp(no_caching, "0") != 0) /* each tensor is then a driver allocation */
        return;
    void *library = dlopen(ALLOCATOR_LIBRARY, RTLD_LAZY | RTLD_NOLOAD);
    is_tracing = library && (get_current_stream = dlsym(library, GET_CURRENT_STREAM)) &&
                 (get_stream_handle = dlsym(library, GET_STREAM_HANDLE)) &&
                 vram_redirect_import(library, REPORT_FAILURE, intercept_failure, (void **)&report_failure) &&
                 vram_redirect_import(library, REPORT_USAGE, intercept_usage, (void **)&report_usage);
    if (!is_tracing)
        vram_warn("cannot trace the tensors of this build of PyTorch, so the log has only its cache's segments.");
}

bool vram_torch_is_traced_segment(const struct vram_external_request *request)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const struct vram_allocation *allocation = &request->allocation;
    bool is_segment_kind = allocation->kind == VRAM_KIND_DRIVER || allocation->kind == VRAM_KIND_MAPPED;
    if (!is_segment_kind || request->device < 0 || !strstr(allocation->site->text, "/" ALLOCATOR_LIBRARY "+"))
        return false;
    pthread_once(&once, start_tracing);
    return is_tracing;
}
