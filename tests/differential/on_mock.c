/* The mock as a program's machine. It can tell which of the program's latest kernels the host has waited for, and
 * which of them a new one follows. */
#include "mock.h"
#include "program.h"

#include <string.h>

enum { KERNEL_HISTORY = 64 };

static mock_stream_position kernels[KERNEL_HISTORY];
static unsigned kernel_count;
static bool misuse_expected;

/* An invalidated capture shows in the program's results. The observation's text must outlive the run, as the
 * violation's would not.
 */
static void observe_violation(const char *message)
{
    if (misuse_expected || strstr(message, "invalidates it"))
        return;
    observe(MODEL_RESULT,
            strstr(message, "waiting for the host") ? "VIOLATION: a wait for the blocked kernel, which would hang"
            : strstr(message, "may still use")      ? "VIOLATION: an unordered use of memory"
                                                    : "VIOLATION of another kind",
            1);
}

void machine_start(void)
{
    mock_on_violation(observe_violation);
}

void machine_expect_misuse(bool expected)
{
    misuse_expected = expected;
}

static uint64_t get_finished_kernels(void)
{
    uint64_t finished = 0;
    for (unsigned i = 0; i < KERNEL_HISTORY; i++)
        finished |= (uint64_t)(i >= kernel_count || mock_has_finished(kernels[i])) << i;
    return finished;
}

static void add_kernel(cudaStream_t stream)
{
    uint64_t followed = 0;
    for (unsigned i = 0; i < KERNEL_HISTORY && i < kernel_count; i++)
        followed |= (uint64_t)mock_is_ordered_after(stream, kernels[i]) << i;
    observe_order("the kernels that a new one follows", followed, get_finished_kernels());
    kernels[kernel_count++ % KERNEL_HISTORY] = mock_get_stream_position(stream);
}

cudaError_t machine_write(void *block, size_t bytes, int byte, cudaStream_t stream)
{
    cudaError_t error = cudaMemsetAsync(block, byte, 1, stream);
    if (error == cudaSuccess) {
        mock_launch_write(stream, block, bytes);
        add_kernel(stream);
    }
    return error;
}

void machine_launch_blocked_kernel(cudaStream_t stream)
{
    mock_launch_blocked_kernel(stream);
    add_kernel(stream);
}

void machine_unblock_kernel(void)
{
    mock_unblock_kernel();
    observe(RESULT, "whether the blocked kernel timed out", false);
}

void machine_finish_work(void)
{
    mock_finish_work();
}

void machine_observe_waits(void)
{
    observe_order("the kernels that the host has waited for", get_finished_kernels(), 0);
}

void machine_observe_pending(const void *block, size_t bytes)
{
    observe(MODEL_RESULT, "whether work on another block is pending", mock_is_pending(block, bytes));
}

void machine_observe_access(const void *block, int ordinal)
{
    observe(MODEL_RESULT, "whether the GPU can reach the block", mock_can_access(ordinal, block));
}
