/* The mock shares memory between real processes. */
#include "violations.h"

#include <cuda.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static int channel;

#define SEND(value) (write(channel, &(value), sizeof(value)) == sizeof(value))
#define RECEIVE(value) (read(channel, &(value), sizeof(value)) == sizeof(value))

/* Call it before CUDA is initialized. `run_importer` gets the handle that the test sends. */
static void start_importer(bool (*run_importer)(cudaIpcMemHandle_t handle))
{
    int ends[2];
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    bool is_child = fork() == 0;
    channel = ends[is_child];
    close(ends[!is_child]);
    cudaIpcMemHandle_t handle;
    if (is_child)
        _exit(!(RECEIVE(handle) && run_importer(handle)));
}

static void assert_importer_succeeded(void)
{
    int status = -1;
    ck_assert(wait(&status) > 0 && status == 0);
}

static cudaError_t open_handle(char **out, cudaIpcMemHandle_t handle)
{
    return cudaIpcOpenMemHandle((void **)out, handle, cudaIpcMemLazyEnablePeerAccess);
}

static bool read_and_write(cudaIpcMemHandle_t handle)
{
    char *base = NULL, *again = NULL, byte = 0;
    size_t bytes = 0;
    return !open_handle(&base, handle) && !open_handle(&again, handle) && again == base &&
           !cuMemGetAddressRange(NULL, &bytes, (CUdeviceptr)base + 5) && bytes == 4 * MIB &&
           !cudaIpcCloseMemHandle(again) && !cudaMemcpy(&byte, base + MIB, 1, cudaMemcpyDeviceToHost) && byte == 7 &&
           !cudaMemset(base, 9, 1) && mock_get_allocated_bytes(0) == 0 && !cudaIpcCloseMemHandle(base) &&
           cudaIpcCloseMemHandle(base) == cudaErrorInvalidValue;
}

START_TEST(a_handle_opens_at_the_base_and_shares_contents_both_ways)
{
    char *memory, *own, byte = 0;
    cudaIpcMemHandle_t handle;
    start_importer(read_and_write);
    assert_cuda(cudaMalloc((void **)&memory, 4 * MIB));
    assert_cuda(cudaMemset(memory + MIB, 7, 1));
    assert_cuda(cudaIpcGetMemHandle(&handle, memory + MIB));
    ck_assert_int_ne(open_handle(&own, handle), cudaSuccess);
    ck_assert(SEND(handle));
    assert_importer_succeeded();
    assert_cuda(cudaMemcpy(&byte, memory, 1, cudaMemcpyDeviceToHost));
    ck_assert_int_eq(byte, 9);
    assert_cuda(cudaFree(memory));
}
END_TEST

static bool reopen_after_free(cudaIpcMemHandle_t handle)
{
    char *base = NULL, step = 0;
    return !open_handle(&base, handle) && SEND(step) && RECEIVE(step) && !cudaIpcCloseMemHandle(base) && SEND(step) &&
           RECEIVE(step) && open_handle(&base, handle) == cudaErrorInvalidResourceHandle;
}

START_TEST(freeing_open_memory_is_a_violation_and_a_stale_handle_does_not_open)
{
    char *memory, step = 0;
    cudaIpcMemHandle_t handle;
    start_importer(reopen_after_free);
    assert_cuda(cudaMalloc((void **)&memory, MIB));
    assert_cuda(cudaIpcGetMemHandle(&handle, memory));
    ck_assert(SEND(handle) && RECEIVE(step));
    assert_violation(cudaFree(memory), "another process");
    ck_assert(SEND(step) && RECEIVE(step));
    assert_cuda(cudaFree(memory));
    assert_cuda(cudaMalloc((void **)&memory, MIB));
    assert_cuda(cudaIpcGetMemHandle(&handle, memory));
    ck_assert(SEND(step));
    assert_importer_succeeded();
}
END_TEST

int main(void)
{
    return RUN_TESTS("mock IPC", a_handle_opens_at_the_base_and_shares_contents_both_ways,
                     freeing_open_memory_is_a_violation_and_a_stale_handle_does_not_open);
}
