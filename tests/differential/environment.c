#include "environment.h"

#include "library.h"
#include "mock.h"

#include <cuda.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

struct read_request {
    cudaIpcMemHandle_t handle;
    size_t offset;
};

static int channel;

static void serve_reads(const struct allocator *allocator)
{
    for (struct read_request request; read(channel, &request, sizeof request) == sizeof request;) {
        char *base = NULL;
        unsigned char byte = 0;
        bool failed = allocator->open_handle((void **)&base, request.handle, cudaIpcMemLazyEnablePeerAccess) ||
                      cudaMemcpy(&byte, base + request.offset, 1, cudaMemcpyDeviceToHost) ||
                      allocator->close_handle(base);
        if (write(channel, &(int){failed ? -1 : byte}, sizeof(int)) < 0)
            return;
    }
}

static int read_in_other_process(cudaIpcMemHandle_t handle, size_t offset)
{
    struct read_request request = {handle, offset};
    int byte = -1;
    if (write(channel, &request, sizeof request) < 0 || read(channel, &byte, sizeof byte) != sizeof byte)
        abort();
    return byte;
}

static cudaError_t free_in_green_context(const struct allocator *allocator, void *block, int gpu)
{
    if (cuCtxPushCurrent(mock_get_green_context(gpu)) != CUDA_SUCCESS)
        abort();
    cudaError_t error = allocator->free(block);
    cuCtxPopCurrent(NULL);
    return error;
}

const struct environment *start_environment(const struct allocator *allocator, bool has_hooks)
{
    static struct environment environment = {.library_use_scratch = library_use_scratch,
                                             .library_reset = library_reset,
                                             .library_export = library_export,
                                             .read_in_other_process = read_in_other_process,
                                             .free_in_green_context = free_in_green_context};
    environment.library_free = has_hooks ? library_free : NULL;
    int ends[2];
    pid_t child = socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0 ? fork() : -1;
    if (child < 0)
        abort();
    channel = ends[child == 0];
    close(ends[child != 0]);
    if (child == 0) {
        serve_reads(allocator);
        _exit(EXIT_SUCCESS);
    }
    return &environment;
}
