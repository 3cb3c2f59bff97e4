/* Controls the mock CUDA runtime. It reads its machine from the environment at the first call, so a Check test
 * uses given_settings(), and a program that knows nothing of it needs no change.
 *
 *   MOCK_GPUS        The GPUs: 16G (the default), 4x12189M or 12G,8G. CUDA_VISIBLE_DEVICES applies.
 *   MOCK_DRIVER      none, old, stub or mismatched: there is no usable driver.
 *   MOCK_COMPUTE     Compute capability and multiprocessors: 8.0x108 (the default).
 *   MOCK_CONTEXT     The memory that a context costs: 256M (the default).
 *   MOCK_ADDRESSES   The address space that can be reserved: 64T (the default). With 0 there is no virtual memory.
 *   MOCK_CONCURRENT  0: the GPUs have no concurrent access to managed memory.
 *   MOCK_OTHER_PROCESSES  Other processes, as CARD:PID:SIZE:NAME,...  A size of ? is one that NVML cannot tell.
 *   MOCK_MACHINE     mig: each GPU is a MIG instance. integrated: its memory is the host's. container: NVML gives
 *                       this process another pid.
 *   MOCK_NVML        1: libnvidia-ml.so.1 can be loaded.
 *   MOCK_SUMMARY     A file that gets "NAME COUNT" lines at exit: each call made, late_calls, and a "context" line
 *                       for each ordinal that has one.
 *   MOCK_RETENTION   1: the GPU holds what a real driver does, such as pools' idle memory. See retention.c.
 *   MOCK_ZERO_COST   1: calls only count, as after mock_use_zero_cost().
 *
 * Queued work stays pending until something waits for it. Touching memory that unordered work may still touch, a
 * destroyed handle, a wrong device and a call that invalidates a capture are violations: they abort the process. The
 * host cannot touch device memory, but copies and fills work. Kernels do nothing; mock_launch_write() says what one
 * would do. */
#pragma once

#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Work. None of these is a CUDA call, and none is counted. */

/* Queues a kernel that writes the range. A default stream is that of the GPU which holds the range, or for pinned
 * and managed memory that of the current GPU. */
void mock_launch_write(cudaStream_t stream, const void *ptr, size_t bytes);
/* The GPUs catch up with their queues. That orders nothing until the host finds out, by a query or a wait. */
void mock_finish_work(void);
/* Might work that the host has not waited for touch the range? */
bool mock_is_pending(const void *ptr, size_t bytes);
/* The bytes behind a device address, as they will be once all queued work has run. */
void *mock_get_contents(const void *ptr);

/* A capture in global mode that no injected error can disturb. The graph is NULL if the capture was invalidated. */
void mock_begin_capture(cudaStream_t stream);
void mock_invalidate_capture(cudaStream_t stream);
cudaGraph_t mock_end_capture(cudaStream_t stream);
void mock_destroy_graph(cudaGraph_t graph);

/* Does any page of the managed range have advice? */
bool mock_has_advice(const void *ptr, size_t bytes);

/* A user object's destructor runs on another thread, a millisecond or so after it could. After the first of these
 * calls, only the second runs any. */
void mock_defer_destructors(void);
void mock_run_destructors(void);

/* Queues a kernel that ends only at mock_unblock_kernel, as one of NCCL's may. A wait for it is a violation. One at a
 * time.
 */
void mock_launch_blocked_kernel(cudaStream_t stream);
void mock_unblock_kernel(void);

/* A position in a stream's work. A default stream is that of the current GPU. */
typedef struct {
    int slot;
    uint32_t tick;
} mock_stream_position;

mock_stream_position mock_get_stream_position(cudaStream_t stream);
/* Only a wait and mock_finish_work finish work. */
bool mock_has_finished(mock_stream_position work);
/* Is the stream's latest work ordered after that? */
bool mock_is_ordered_after(cudaStream_t stream, mock_stream_position work);

/* ---- The machine */

/* For benchmarks: a first GPU of that size, and contexts that cost nothing. The calls that allocators make only count,
 * with no lock and no checks; allocations are charged to the GPU but have no memory. It also resets the peak, and a
 * forked child may go on. */
void mock_use_zero_cost(size_t gpu_bytes);

/* Sets what another process holds on a GPU, numbered as before CUDA_VISIBLE_DEVICES. */
void mock_set_other_process(int physical, unsigned pid, size_t bytes, const char *name);
/* What one of CUDA's own pools says that it keeps beyond its blocks. */
void mock_set_idle_bytes(cudaMemPool_t pool, size_t bytes);
bool mock_has_context(int ordinal);
/* The GPU's one green context. It has its own default stream, and a synchronization in it covers only its streams. */
struct CUctx_st *mock_get_green_context(int ordinal);
/* Likewise a context as from cuCtxCreate, which no wait in another context covers. cuCtxDestroy destroys it. */
struct CUctx_st *mock_get_created_context(int ordinal);
/* The ordinal of the GPU that holds the address, or -1. */
int mock_get_device(const void *ptr);
/* May that GPU's kernels use the address? */
bool mock_can_access(int ordinal, const void *ptr);
/* What this process has asked of a GPU and not freed, and the most that this has been. */
size_t mock_get_allocated_bytes(int ordinal);
size_t mock_get_peak_bytes(int ordinal);
/* What the GPU holds for this process, with its context and the driver's rounding. */
size_t mock_get_physical_bytes(int ordinal);
size_t mock_get_reserved_address_bytes(void);
size_t mock_count_events(void);
int mock_count_retained_contexts(void);
/* The height of this thread's context stack. */
int mock_get_context_depth(void);

/* ---- Calls, named as in the headers: "cudaMalloc". NULL is any call. A cudaFree of NULL counts as "cudaFreeNothing",
 * and a cudaMalloc of 0 bytes as "cudaMallocNothing". One byte is allocated by "cudaMallocOneByte" and freed by
 * "cudaFreeOneByte", which is how libvram synchronizes the device. Driver calls count under their runtime names. */

uint64_t mock_count_calls(const char *call);
const char *mock_get_call_name(int index); /* NULL past the last */
void mock_reset_calls(void);
/* Calls that came after the runtime's own exit handler, and so got cudaErrorCudartUnloading. */
uint64_t mock_count_late_calls(void);

/* The nth such call from now fails, or that one and all later ones. A sticky error persists in the process. */
void mock_fail_once(const char *call, uint64_t nth, cudaError_t error);
void mock_fail_from(const char *call, uint64_t nth, cudaError_t error);
/* Gives the number of calls that were failed. */
uint64_t mock_stop_failing(void);
/* As a faulting kernel does: from now on, every call that needs a context gives this error. */
void mock_set_sticky_error(cudaError_t sticky);

/* Runs before and after each call that may block, on the caller's thread and outside the mock's lock. It may call
 * anything; calls made from it do not run it again. */
typedef void (*mock_hook)(const char *call, bool returning, void *context);
void mock_on_blocking_call(mock_hook run, void *context);

/* For a library that puts runtime calls through the driver. `announce` runs on a thread that has no context, before the
 * mock makes one current. mock_bind_context does what a runtime call does first, and is not counted. */
void mock_on_first_context(void (*announce)(void));
cudaError_t mock_bind_context(void);
void mock_set_last_error(cudaError_t error);

/* Replaces the abort. It must not call the mock. If it returns, the offending call fails. */
void mock_on_violation(void (*handler)(const char *message));

#ifdef __cplusplus
}
#endif
