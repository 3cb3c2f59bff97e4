/* One process of a job, for test_job.py. It prints the result of creating a context, and then answers each line of
 * stdin: "allocate MIB" with the driver's result, "free" with 0, and "query" with the free and total MiB. "fail" exits
 * with 1. With an argument it is a rank of Open MPI. */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_BLOCKS = 64, MIB_SHIFT = 20 };

static CUdeviceptr blocks[MAX_BLOCKS];
static int block_count;

__attribute__((noinline)) static CUresult allocate_weights(size_t mib)
{
    CUresult result = cuMemAlloc(&blocks[block_count], mib << MIB_SHIFT);
    block_count += result == CUDA_SUCCESS;
    return result;
}

static void run_command(const char *command)
{
    size_t free_bytes = 0, total_bytes = 0;
    if (strncmp(command, "allocate ", strlen("allocate ")) == 0 && block_count < MAX_BLOCKS) {
        printf("%d\n", allocate_weights(strtoul(command + strlen("allocate "), NULL, 10)));
    } else if (strncmp(command, "free", strlen("free")) == 0) {
        while (block_count)
            cuMemFree(blocks[--block_count]);
        puts("0");
    } else {
        cuMemGetInfo(&free_bytes, &total_bytes);
        printf("%zu %zu\n", free_bytes >> MIB_SHIFT, total_bytes >> MIB_SHIFT);
    }
    fflush(stdout);
}

/* Each rank allocates `mib`, and holds it until all have tried. */
static void run_as_rank(const char *mib)
{
    char path[64];
    const char *rank = getenv("OMPI_COMM_WORLD_RANK"), *size = getenv("OMPI_COMM_WORLD_SIZE");
    printf("result %d\n", allocate_weights(strtoul(mib, NULL, 10)));
    snprintf(path, sizeof path, "done%s", rank ? rank : "0");
    FILE *file = fopen(path, "w");
    if (file)
        fclose(file);
    for (long other = 0; size && other < strtol(size, NULL, 10); other++) {
        snprintf(path, sizeof path, "done%ld", other);
        while (access(path, F_OK) != 0)
            usleep(1000);
    }
}

int main(int argc, char **argv)
{
    CUcontext context = NULL;
    CUresult result = cuInit(0);
    if (result == CUDA_SUCCESS && (result = cuDevicePrimaryCtxRetain(&context, 0)) == CUDA_SUCCESS)
        result = cuCtxSetCurrent(context);
    printf("%d\n", result);
    fflush(stdout);
    if (argc > 1) {
        run_as_rank(argv[1]);
        return 0;
    }
    for (char line[64]; result == CUDA_SUCCESS && fgets(line, sizeof line, stdin);) {
        if (strcmp(line, "fail\n") == 0)
            return 1;
        run_command(line);
    }
    return 0;
}
