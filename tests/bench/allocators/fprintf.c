/* Tracing as CNTK does it: an unbuffered fprintf for each line. There is no allocator under it, so only the log is
 * timed, whereas libvram's figures include its pool. */
#include "allocator.h"

#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>

static FILE *log_file;

struct megabytes {
    int free;
    int total;
};

static struct megabytes gpu_megabytes(void)
{
    size_t free_bytes = 0, total_bytes = 0;
    cudaMemGetInfo(&free_bytes, &total_bytes);
    return (struct megabytes){(int)(free_bytes >> 20), (int)(total_bytes >> 20)};
}

static bool start(size_t limit_bytes, bool fixed)
{
    (void)limit_bytes, (void)fixed;
    const char *path = getenv("VRAM_TRACE_FILE");
    log_file = path ? fopen(path, "w") : NULL;
    return log_file && setvbuf(log_file, NULL, _IONBF, 0) == 0;
}

static bool allocate(void **out, size_t bytes, void *stream)
{
    (void)stream;
    struct megabytes gpu = gpu_megabytes();
    fprintf(log_file,
            "Allocating Matrix<%s> (Rows = %d, Cols = %d) buffer on DeviceId = %d; GPU Memory Free = %d MB of %d MB\n",
            "char", 1, (int)bytes, 0, gpu.free, gpu.total);
    *out = out;
    return fprintf(log_file, "Allocated DeviceData = %p\n", *out) > 0;
}

static bool release(void *ptr, size_t bytes, void *stream)
{
    (void)bytes, (void)stream;
    struct megabytes gpu = gpu_megabytes();
    return fprintf(log_file, "Freed buffer<%s> DeviceData = %p on DeviceId = %d; GPU Memory Free = %d MB of %d MB\n",
                   "char", ptr, 0, gpu.free, gpu.total) > 0;
}

REPLAY(replay, allocate, release)

const struct allocator allocators[] = {{"fprintf", start, replay}, {NULL, NULL, NULL}};
