/* unmodified SCENARIO: a program that knows nothing of libvram, for parts/pooled.sh. The driver's calls stand for a
 * prebuilt library's. */
#include <cuda.h>

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* A toolkit need not have nvml.h. */
struct nvml_memory {
    unsigned long long total, free, used;
};
int nvmlInit_v2();
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **device);
int nvmlDeviceGetMemoryInfo(void *device, nvml_memory *memory);

static const size_t MIB = 1 << 20;

#define REQUIRE(condition) ((condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, #condition), exit(1)))
#define CALL(call) REQUIRE((call) == 0)
#define LOOK_UP(library, function) ((decltype(&function))dlsym(dlopen(library, RTLD_NOW), STRING(function)))
#define STRING(name) #name
#define DRIVER(function) LOOK_UP("libcuda.so.1", function)
#define NVML(function) LOOK_UP("libnvidia-ml.so.1", function)

static __global__ void store_after_delay(int *target, int value, long long delay_cycles)
{
    for (long long start = clock64(); clock64() - start < delay_cycles;) {
    }
    *target = value;
}

static int *allocate_with_value(size_t bytes, int value)
{
    int *block;
    CALL(cudaMalloc(&block, bytes));
    store_after_delay<<<1, 1>>>(block, value, 0);
    CALL(cudaDeviceSynchronize());
    return block;
}

static int load_value(const void *source)
{
    int value;
    CALL(cudaDeviceSynchronize());
    CALL(cudaMemcpy(&value, source, sizeof value, cudaMemcpyDefault));
    return value;
}

static bool has_succeeded(pid_t child)
{
    int status;
    return waitpid(child, &status, 0) == child && status == 0;
}

/* Odd blocks are exported as MPI does it: the base of the driver's allocation, and an offset. */
static void run_ipc()
{
    enum { BLOCK_COUNT = 6 };
    struct {
        cudaIpcMemHandle_t handle;
        size_t offset;
    } exports[BLOCK_COUNT] = {};
    int descriptors[2];
    CALL(pipe(descriptors));
    pid_t importer = fork();
    if (importer == 0) {
        close(descriptors[1]);
        REQUIRE(read(descriptors[0], exports, sizeof exports) == sizeof exports);
        char *opened[BLOCK_COUNT];
        for (int i = 0; i < BLOCK_COUNT; i++)
            CALL(cudaIpcOpenMemHandle((void **)&opened[i], exports[i].handle, cudaIpcMemLazyEnablePeerAccess));
        for (int i = 0; i < BLOCK_COUNT; i++) {
            REQUIRE(load_value(opened[i] + exports[i].offset) == i);
            CALL(cudaIpcCloseMemHandle(opened[i]));
        }
        exit(0);
    }
    for (int i = 0; i < BLOCK_COUNT; i++) {
        CUdeviceptr block = (CUdeviceptr)allocate_with_value(i < 4 ? 4096 : 3 * MIB, i), base = block;
        if (i % 2)
            CALL(DRIVER(cuMemGetAddressRange)(&base, NULL, block));
        exports[i].offset = block - base;
        CALL(cudaIpcGetMemHandle(&exports[i].handle, (void *)base));
    }
    REQUIRE(write(descriptors[1], exports, sizeof exports) == sizeof exports && has_succeeded(importer));
}

static void run_alignment()
{
    for (size_t bytes = 2 * MIB + 512; bytes < 40 * MIB; bytes += 3 * MIB)
        REQUIRE((uintptr_t)allocate_with_value(bytes, 0) % (2 * MIB) == 0);
}

static void run_library_free()
{
    allocate_with_value(4096, 0);
    int *freed = allocate_with_value(4096, 1), *kept = allocate_with_value(4096, 2);
    CALL(DRIVER(cuMemFree)((CUdeviceptr)freed));
    REQUIRE(load_value(kept) == 2);
}

static void run_library_allocation()
{
    size_t free_bytes, total_bytes;
    CUdeviceptr block;
    void *idle;
    CALL(cudaMemGetInfo(&free_bytes, &total_bytes));
    CALL(cudaMallocAsync(&idle, free_bytes / 2, cudaStreamPerThread));
    CALL(cudaFreeAsync(idle, cudaStreamPerThread));
    CALL(cudaDeviceSynchronize());
    CALL(DRIVER(cuMemGetInfo)(&free_bytes, &total_bytes));
    REQUIRE(free_bytes > total_bytes / 4 * 3);
    CALL(DRIVER(cuMemAlloc)(&block, free_bytes / 5 * 4));
}

static void run_legacy_barrier()
{
    cudaStream_t first, second;
    int *old_block, *new_block;
    allocate_with_value(4, 0);
    CALL(cudaStreamCreate(&first) || cudaStreamCreate(&second));
    CALL(cudaMallocAsync(&old_block, MIB, 0));
    store_after_delay<<<1, 1, 0, first>>>(old_block, 1, 400000000);
    CALL(cudaFreeAsync(old_block, 0));
    CALL(cudaMallocAsync(&new_block, MIB, 0));
    store_after_delay<<<1, 1, 0, second>>>(new_block, 2, 0);
    REQUIRE(load_value(new_block) == 2);
}

static void run_reset()
{
    for (int round = 0; round < 3; round++) {
        CUdeviceptr from_driver;
        CALL(cudaFree(NULL));
        CALL(DRIVER(cuMemAlloc)(&from_driver, 8 * MIB));
        CALL(cudaMemset((void *)from_driver, 0, 8 * MIB));
        REQUIRE(load_value(allocate_with_value(4 * MIB, 7)) == 7 && load_value((void *)from_driver) == 0);
        CALL(cudaFree(allocate_with_value(4 * MIB, 8)));
        CALL(cudaDeviceReset());
    }
}

static void run_size_queries()
{
    size_t free_bytes, total_bytes;
    cudaDeviceProp properties;
    void *device;
    nvml_memory memory;
    CALL(cudaGetDeviceProperties(&properties, 0) || cudaMemGetInfo(&free_bytes, &total_bytes));
    CALL(NVML(nvmlInit_v2)() || NVML(nvmlDeviceGetHandleByIndex_v2)(0, &device));
    CALL(NVML(nvmlDeviceGetMemoryInfo)(device, &memory));
    printf("properties %zu, runtime %zu, NVML %llu\n", properties.totalGlobalMem / MIB, total_bytes / MIB,
           memory.total / MIB);
}

/* Allocates until that fails, says how much it got, and holds it until stdin closes. */
static void run_exhaustion()
{
    size_t bytes = 0;
    for (void *block; bytes < 16384 * MIB && cudaMalloc(&block, 33 * MIB) == cudaSuccess;)
        bytes += 33 * MIB;
    printf("%zu\n", bytes / MIB);
    fflush(stdout);
    getchar();
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)();
    } scenarios[] = {{"ipc", run_ipc},
                     {"alignment", run_alignment},
                     {"library-free", run_library_free},
                     {"library-allocation", run_library_allocation},
                     {"legacy-barrier", run_legacy_barrier},
                     {"reset", run_reset},
                     {"size-queries", run_size_queries},
                     {"exhaustion", run_exhaustion}};
    for (const auto &scenario : scenarios) {
        if (argc == 2 && strcmp(argv[1], scenario.name) == 0) {
            scenario.run();
            return 0;
        }
    }
    return 2;
}
