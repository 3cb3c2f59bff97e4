/* preloaded SCENARIO: for parts/preload.sh. Unless LINKED is defined, it knows nothing of libvram. */
#include <nvtx3/nvToolsExt.h>

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef LINKED
#include "vram.h"
#endif

static const size_t MIB = 1 << 20;

#define REQUIRE(call) require_success(call, #call)
static void require_success(int status, const char *call)
{
    if (status) {
        printf("%s gave %d\n", call, status);
        exit(1);
    }
}

static __global__ void set(int *cell, int value)
{
    *cell = value;
}

static void compute_in(void *memory)
{
    int value = 0;
    set<<<1, 1>>>((int *)memory, 42);
    REQUIRE(cudaMemcpy(&value, memory, sizeof value, cudaMemcpyDefault));
    REQUIRE(value != 42);
}

/* At the peak, 1 + 2 + 4 + 8 MiB on the GPU, 16 + 32 pinned and 64 managed. */
static void run_kinds()
{
    void *plain, *pitched, *ordered, *pinned, *managed, *registered = aligned_alloc(MIB, 32 * MIB);
    size_t pitch;
    cudaArray_t array;
    cudaChannelFormatDesc channel = cudaCreateChannelDesc<float>();
    REQUIRE(cudaMalloc(&plain, MIB));
    REQUIRE(cudaMallocPitch(&pitched, &pitch, 1000, 2048));
    REQUIRE(cudaMallocAsync(&ordered, 4 * MIB, cudaStreamPerThread));
    REQUIRE(cudaMallocArray(&array, &channel, 2048, 1024));
    REQUIRE(cudaMallocHost(&pinned, 16 * MIB));
    REQUIRE(cudaHostRegister(registered, 32 * MIB, 0));
    REQUIRE(cudaMallocManaged(&managed, 64 * MIB));
    compute_in(plain);
    REQUIRE(cudaFree(managed));
    REQUIRE(cudaHostUnregister(registered));
    REQUIRE(cudaFreeHost(pinned));
    REQUIRE(cudaFreeArray(array));
    REQUIRE(cudaFreeAsync(ordered, cudaStreamPerThread));
    REQUIRE(cudaFree(pitched));
    REQUIRE(cudaFree(plain));
}

static void run_leak()
{
    for (int step = 0; step < 10; step++) {
        void *lost;
        nvtxRangePushA("step");
        REQUIRE(cudaMalloc(&lost, 3 * MIB)); /* leaks */
        nvtxRangePop();
    }
}

static void run_reset()
{
    void *memory;
    for (int round = 0; round < 2; round++) {
        REQUIRE(cudaMalloc(&memory, 40 * MIB));
        compute_in(memory);
        REQUIRE(cudaDeviceReset());
    }
}

static void run_capture()
{
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t runnable;
    void *memory;
    REQUIRE(cudaStreamCreate(&stream));
    REQUIRE(cudaMallocAsync(&memory, MIB, stream));
    REQUIRE(cudaFreeAsync(memory, stream));
    REQUIRE(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    REQUIRE(cudaMallocAsync(&memory, 8 * MIB, stream));
    nvtxMarkA("capturing");
    set<<<1, 1, 0, stream>>>((int *)memory, 1);
    REQUIRE(cudaFreeAsync(memory, stream));
    REQUIRE(cudaStreamEndCapture(stream, &graph));
    REQUIRE(cudaGraphInstantiateWithFlags(&runnable, graph, 0));
    REQUIRE(cudaGraphLaunch(runnable, stream));
    REQUIRE(cudaStreamSynchronize(stream));

    cudaGraphNode_t allocating, freeing;
    cudaMemAllocNodeParams request = {};
    request.poolProps.allocType = cudaMemAllocationTypePinned;
    request.poolProps.location.type = cudaMemLocationTypeDevice;
    request.bytesize = 6 * MIB;
    REQUIRE(cudaGraphCreate(&graph, 0));
    REQUIRE(cudaGraphAddMemAllocNode(&allocating, graph, NULL, 0, &request));
    REQUIRE(cudaGraphAddMemFreeNode(&freeing, graph, &allocating, 1, request.dptr));
}

/* Takes what the driver calls free, after leaving half of it idle in the driver's pool. */
static void run_fill()
{
    size_t free_bytes, total_bytes, count = 0;
    void *memory;
    cudaMemPool_t pool;
    cudaDeviceProp properties;
    unsigned long long keep_all = ~0ULL, kept;
    REQUIRE(cudaGetDeviceProperties(&properties, 0));
    REQUIRE(cudaMemGetInfo(&free_bytes, &total_bytes));
    REQUIRE(total_bytes > 1024 * MIB);
    REQUIRE(cudaDeviceGetDefaultMemPool(&pool, 0));
    REQUIRE(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep_all));
    REQUIRE(cudaMallocAsync(&memory, free_bytes / 2, 0));
    REQUIRE(cudaFreeAsync(memory, 0));
    REQUIRE(cudaDeviceSynchronize());
    while (count < 100 && cudaMalloc(&memory, 64 * MIB) == cudaSuccess)
        count++;
    REQUIRE(cudaGetLastError() != cudaErrorMemoryAllocation);
    REQUIRE(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrReservedMemCurrent, &kept));
    printf("gpu %zu, total %zu, free %zu, got %zu, pool keeps %llu\n", properties.totalGlobalMem / MIB,
           total_bytes / MIB, free_bytes / MIB, count * 64, kept / MIB);
}

/* Loaded by name, so that the program starts where there is no cuBLAS. */
static void run_blas()
{
    char name[32];
    void *handle;
    snprintf(name, sizeof name, "libcublas.so.%d", CUDART_VERSION / 1000);
    void *library = dlopen(name, RTLD_NOW);
    if (!library)
        exit(77);
    REQUIRE(((int (*)(void **))dlsym(library, "cublasCreate_v2"))(&handle));
    REQUIRE(((int (*)(void *))dlsym(library, "cublasDestroy_v2"))(handle));
}

/* Under a limit of 256 MiB. */
static void run_together()
{
#ifdef LINKED
    void *own, *pooled;
    size_t free_bytes, total_bytes;
    cudaDeviceProp properties;
    REQUIRE(cudaMalloc(&own, 50 * MIB));
    REQUIRE(vram_malloc(&pooled, 200 * MIB));
    compute_in(pooled);
    REQUIRE(cudaMalloc(&own, 50 * MIB) != cudaErrorMemoryAllocation);
    REQUIRE(vram_free(pooled));
    REQUIRE(cudaMalloc(&own, 100 * MIB)); /* the pool has to give its region back */
    REQUIRE(vram_malloc(&pooled, 200 * MIB) != VRAM_ERR_OUT_OF_MEMORY);
    REQUIRE(cudaGetDeviceProperties(&properties, 0));
    REQUIRE(cudaMemGetInfo(&free_bytes, &total_bytes));
    printf("gpu %zu, total %zu\n", properties.totalGlobalMem / MIB, total_bytes / MIB);
#endif
}

int main(int count, char **argv)
{
    static const struct {
        const char *name;
        void (*run)();
    } scenarios[] = {{"kinds", run_kinds}, {"leak", run_leak}, {"reset", run_reset},      {"capture", run_capture},
                     {"fill", run_fill},   {"blas", run_blas}, {"together", run_together}};
    for (const auto &scenario : scenarios) {
        if (count == 2 && strcmp(argv[1], scenario.name) == 0) {
            scenario.run();
            return 0;
        }
    }
    return 2;
}
