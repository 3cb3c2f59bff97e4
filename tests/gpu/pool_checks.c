/* The three modes, copies, the log's figures, devices and fork. */
#include "check.h"

#include <cudaTypedefs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define BLOCK (8 * MIB)

/* As CUDA sees it: -1 if it is not device memory. */
static int get_ordinal(const void *memory)
{
    struct cudaPointerAttributes attributes;
    expect_cuda(cudaPointerGetAttributes(&attributes, memory));
    return attributes.type == cudaMemoryTypeDevice ? attributes.device : -1;
}

static char *allocate_filled(int byte, size_t bytes)
{
    char *block = NULL;
    expect_ok(vram_malloc(&block, bytes));
    expect((uintptr_t)block % 256 == 0);
    expect_cuda(queue_fill(block, byte, bytes, 0, NULL));
    return block;
}

static bool fails_to_allocate(size_t bytes, const char *cause)
{
    void *block = NULL;
    vram_request request = {.bytes = bytes, .flags = VRAM_QUIET};
    return vram_allocate(&block, &request) == VRAM_ERR_OUT_OF_MEMORY && strstr(vram_last_error(), cause);
}

static void check_growth(void)
{
    expect(get_stats().reserved_bytes == 0);
    char *large = allocate_filled(1, BLOCK), *small = allocate_filled(2, 1000);
    expect(is_filled_with(large, 1, BLOCK) && is_filled_with(small, 2, 1000));
    expect(get_stats().reserved_bytes < 2 * BLOCK && get_ordinal(large) == 0);
    expect(fails_to_allocate(get_stats().total_bytes, "cause: device"));
    expect_ok(vram_free(large));
    expect_ok(vram_free(small));
    expect_ok(vram_trim(NULL));
    expect(get_stats().reserved_bytes == 0 && get_ordinal(large) == -1);
}

static void check_limit(void)
{
    size_t free_bytes = 0, gpu_bytes = 0;
    expect_ok(vram_set_fraction(VRAM_ALL_GPUS, 1.0 / 64));
    expect_cuda(cudaMemGetInfo(&free_bytes, &gpu_bytes));
    size_t limit = get_stats().total_bytes;
    expect(limit + MIB > gpu_bytes / 64 && limit < gpu_bytes / 64 + MIB);
    expect_ok(vram_free(allocate_filled(1, limit / 4)));
    char *whole = allocate_filled(2, limit);
    expect(is_filled_with(whole + limit - MIB, 2, MIB));
    expect(fails_to_allocate(1, "cause: limit") && get_stats().peak_reserved_bytes == limit);
}

static void check_partitions(void)
{
    expect_ok(vram_set_partitions(0, (size_t[]){BLOCK, BLOCK}, (const char *[]){"flow", "chem"}, 2));
    char *flow = allocate_filled(1, BLOCK);
    expect(fails_to_allocate(1, "cause: limit"));
    expect_ok(vram_device_push(find_device("chem")));
    expect(get_stats().reserved_bytes == BLOCK);
    char *chem = allocate_filled(2, BLOCK);
    expect(is_filled_with(flow, 1, BLOCK) && is_filled_with(chem, 2, BLOCK));
}

/* From the current device, through each of the others in turn, and back. Each source is overwritten at once. */
static void copy_through(const char *const *route)
{
    char *block = NULL;
    expect_ok(vram_malloc(&block, BLOCK));
    expect_cuda(queue_fill(block, 7, BLOCK, 100, NULL));
    static char zeros[MIB];
    for (; *route; route++) {
        char *copy = NULL;
        expect_ok(vram_copy_to(&copy, block, find_device(*route)));
        expect_ok(vram_copy(block + BLOCK - MIB, zeros, MIB));
        expect_ok(vram_free(block));
        block = copy;
    }
    expect(is_filled_with(block, 7, BLOCK));
}

static void check_copies(void)
{
    expect_ok(vram_set_partitions(0, (size_t[]){BLOCK, BLOCK}, NULL, 2));
    copy_through((const char *[]){"gpu:1", "cpu:0", "gpu:0", NULL});
}

static void check_peer_copies(void)
{
    require_two_gpus();
    copy_through((const char *[]){"gpu:1", "gpu:0", NULL});
}

static void parse_free_memory(const char *line, void *free_mb)
{
    const char *figure = strstr(line, "GPU Memory Free = ");
    if (figure && strncmp(line, "Allocated ", strlen("Allocated ")) == 0)
        *(long *)free_mb = strtol(figure + strlen("GPU Memory Free = "), NULL, 10);
}

static void check_logged_free_memory(void)
{
    enum { TRIES = 5, TOLERANCE_MB = 4 }; /* other processes may move the figure between the two readings */
    static long logged_mb;
    expect_ok(vram_set_log_callback(parse_free_memory, &logged_mb));
    expect_ok(vram_set_trace_level(1));
    for (int i = 0; i < TRIES; i++) {
        size_t free_bytes = 0, gpu_bytes = 0;
        expect_ok(vram_malloc(&(void *){NULL}, BLOCK));
        expect_cuda(cudaMemGetInfo(&free_bytes, &gpu_bytes));
        if (labs(logged_mb - (long)(free_bytes / MIB)) <= TOLERANCE_MB)
            return;
        printf("         the log says %ld MB free, and the driver %zu\n", logged_mb, free_bytes / MIB);
    }
    fail(__FILE__, __LINE__, "the two figures agree", "They never did.");
}

static void *get_driver_function(const char *name)
{
    void *function = NULL;
#if CUDART_VERSION >= 12050
    expect_cuda(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault, NULL));
#else
    expect_cuda(cudaGetDriverEntryPoint(name, &function, cudaEnableDefault, NULL));
#endif
    expect(function);
    return function;
}

static bool has_context(int ordinal)
{
    CUdevice device = 0;
    unsigned flags = 0;
    int active = 0;
    PFN_cuDeviceGet_v2000 get_device = get_driver_function("cuDeviceGet");
    PFN_cuDevicePrimaryCtxGetState_v7000 get_state = get_driver_function("cuDevicePrimaryCtxGetState");
    expect(get_device(&device, ordinal) == CUDA_SUCCESS && get_state(device, &flags, &active) == CUDA_SUCCESS);
    return active;
}

static void check_listing(void)
{
    expect(get_gpu_count() > 0 && vram_gpu_available());
    expect_ok(vram_gpu_describe(0, &(vram_gpu_info){0}));
    expect(get_stats().reserved_bytes == 0 && !has_context(0));
}

static void check_current_device(void)
{
    require_two_gpus();
    int current = -1;
    expect_cuda(cudaSetDevice(1));
    expect(get_ordinal(allocate_filled(1, MIB)) == 1 && !has_context(0));

    char *other = NULL;
    expect_ok(vram_device_push(find_device("gpu:0")));
    expect_ok(vram_malloc(&other, MIB));
    expect_cuda(cudaGetDevice(&current));
    expect(current == 1 && get_ordinal(other) == 0);
}

static void check_single_context(void)
{
    require_two_gpus();
    expect_ok(vram_allocate(&(void *){NULL}, &(vram_request){.bytes = MIB, .device = find_device("gpu:1")}));
    expect(has_context(1) && !has_context(0));
}

static void check_fills_and_guards(void)
{
    char *fresh = NULL, *zeroed = NULL;
    expect_ok(vram_set_debug(VRAM_DEBUG_NAN | VRAM_DEBUG_GUARD));
    expect_ok(vram_malloc(&fresh, MIB));
    expect_ok(vram_allocate(&zeroed, &(vram_request){.bytes = MIB, .flags = VRAM_ZERO}));
    expect(is_filled_with(fresh, 0xFF, MIB) && is_filled_with(zeroed, 0, MIB));
    expect_cuda(queue_fill(fresh, 1, MIB + 1, 100, create_stream()));
    expect(freopen("/dev/null", "w", stderr));
    expect(vram_free(fresh) == VRAM_ERR_OVERRUN);
    expect_ok(vram_free(zeroed));
}

static void check_shutdown_and_reset(void)
{
    for (int byte = 1; byte <= 2; byte++) {
        char *block = allocate_filled(byte, MIB);
        expect(is_filled_with(block, byte, MIB));
        expect_ok(vram_free_async(block, create_stream()));
        expect_ok(vram_shutdown());
        expect_cuda(cudaDeviceReset());
    }
}

static char *left_for_exit;

static void free_at_exit(void)
{
    if (vram_free(left_for_exit) != VRAM_OK)
        _exit(EXIT_FAILURE);
}

static void check_fork_and_exit(void)
{
    int status = -1;
    atexit(free_at_exit);
    left_for_exit = allocate_filled(1, MIB);
    pid_t child = fork();
    if (child == 0)
        _exit(vram_malloc(&(void *){NULL}, 1) == VRAM_ERR_FORKED ? EXIT_SUCCESS : EXIT_FAILURE);
    expect(waitpid(child, &status, 0) == child && status == 0);
    expect(is_filled_with(left_for_exit, 1, MIB));
}

CHECKS(pool, {"listing GPUs creates no context", check_listing},
       {"a growing pool starts empty, and a trim gives its memory back", check_growth},
       {"a fraction is a limit, and is allocated in one block", check_limit},
       {"a full partition does not affect the other", check_partitions},
       {"copies reach partitions and the host, and have finished on return", check_copies},
       {"copies reach another GPU", check_peer_copies},
       {"the log's free memory is the driver's", check_logged_free_memory},
       {"the library's private runtime sees the program's current device, and keeps it", check_current_device},
       {"only the GPU that is allocated on gets a context", check_single_context},
       {"fills are in place, and a guard sees a kernel's overrun", check_fills_and_guards},
       {"a shutdown allows a device reset and a new start", check_shutdown_and_reset},
       {"a forked child gets an error, and an exit handler may free", check_fork_and_exit})
