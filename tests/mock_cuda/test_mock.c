/* The mock must report what CUDA forbids and nothing else, or the suites on it prove nothing. */
#include "violations.h"

#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

static char *new_memory(size_t bytes)
{
    void *memory;
    assert_cuda(cudaMalloc(&memory, bytes));
    return memory;
}

static bool is_ordered(cudaStream_t first, cudaStream_t second)
{
    char *memory = new_memory(KIB);
    mock_launch_write(first, memory, 100);
    mock_launch_write(second, memory + 99, 1);
    bool ordered = !*violation_message;
    *violation_message = '\0';
    return ordered;
}

START_TEST(only_the_legacy_stream_orders_others_and_only_blocking_ones)
{
    cudaStream_t blocking = new_blocking_stream(), apart = new_stream();
    ck_assert(is_ordered(apart, apart));
    ck_assert(is_ordered(blocking, NULL) && is_ordered(NULL, blocking));
    ck_assert(is_ordered(cudaStreamPerThread, cudaStreamLegacy) && is_ordered(NULL, cudaStreamPerThread));
    ck_assert(!is_ordered(apart, NULL) && !is_ordered(NULL, apart));
    ck_assert(!is_ordered(blocking, new_blocking_stream()) && !is_ordered(blocking, cudaStreamPerThread));
}
END_TEST

static void *write_on_per_thread_stream(void *memory)
{
    mock_launch_write(cudaStreamPerThread, memory, KIB);
    return NULL;
}

START_TEST(a_per_thread_streams_work_outlives_its_thread)
{
    char *memory = new_memory(KIB);
    pthread_t thread;
    ck_assert(pthread_create(&thread, NULL, write_on_per_thread_stream, memory) == 0 &&
              pthread_join(thread, NULL) == 0);
    assert_violation(write_on_per_thread_stream(memory), "unordered");
}
END_TEST

START_TEST(an_event_orders_only_what_came_before_its_record)
{
    char *memory = new_memory(2 * KIB);
    cudaStream_t first = new_stream(), second = new_stream();
    mock_launch_write(first, memory, KIB);
    cudaEvent_t event = recorded_on(first);
    mock_launch_write(first, memory + KIB, KIB);
    assert_cuda(cudaStreamWaitEvent(second, event, 0));
    assert_cuda(cudaEventRecord(event, first));
    mock_launch_write(second, memory, KIB);
    assert_violation(mock_launch_write(second, memory + KIB, KIB), "unordered");
}
END_TEST

START_TEST(work_is_pending_until_the_host_has_seen_it_finish)
{
    char *memory = new_memory(KIB);
    cudaStream_t stream = new_stream();
    mock_launch_write(stream, memory, KIB);
    cudaEvent_t event = recorded_on(stream);
    assert_cuda(cudaStreamSynchronize(NULL));
    ck_assert_int_eq(cudaEventQuery(event), cudaErrorNotReady);
    mock_finish_work();
    assert_violation(mock_launch_write(NULL, memory, KIB), "unordered");
    assert_cuda(cudaEventQuery(event));
    ck_assert(!mock_is_pending(memory, KIB));
}
END_TEST

START_TEST(a_destroyed_handle_is_caught_and_then_reused_with_a_new_id)
{
    cudaStream_t stream = new_blocking_stream();
    cudaEvent_t event = recorded_on(stream);
    unsigned long long old_id, new_id;
    assert_cuda(cudaStreamGetId(stream, &old_id));
    assert_cuda(cudaStreamDestroy(stream));
    assert_cuda(cudaEventQuery(event));
    assert_violation(cudaEventRecord(event, stream), "destroyed stream");
    assert_cuda(cudaEventDestroy(event));
    assert_violation(cudaEventQuery(event), "destroyed event");
    ck_assert_ptr_eq(new_blocking_stream(), stream);
    assert_cuda(cudaStreamGetId(stream, &new_id));
    ck_assert_uint_ne(new_id, old_id);
}
END_TEST

START_TEST(a_wrong_device_is_caught)
{
    given_settings("MOCK_GPUS=2x1G");
    char *memory = new_memory(KIB);
    cudaEvent_t event = recorded_on(NULL);
    ck_assert(!mock_has_context(1));
    assert_cuda(cudaSetDevice(1));
    assert_cuda(cudaStreamWaitEvent(NULL, event, 0));
    assert_violation(cudaEventRecord(event, NULL), "wrong device");
    assert_violation(cudaMemset(memory, 0, KIB), "wrong device");
    assert_violation(cudaFree(memory), "wrong device");
}
END_TEST

START_TEST(calls_that_invalidate_a_capture_are_violations)
{
    cudaStream_t stream = new_blocking_stream();
    cudaEvent_t outside = recorded_on(stream);
    enum cudaStreamCaptureStatus status;
    assert_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    ck_assert_int_eq(cudaStreamIsCapturing(NULL, &status), cudaErrorStreamCaptureImplicit);
    assert_violation(cudaStreamGetId(stream, &(unsigned long long){0}), "capture");
    assert_violation(cudaStreamWaitEvent(stream, outside, 0), "capture");
    assert_violation(cudaEventRecord(outside, NULL), "capture");
    assert_violation(cudaDeviceSynchronize(), "capture");
    assert_violation(cudaEventQuery(outside), "relaxed");
    assert_violation(cudaMalloc(&(void *){NULL}, KIB), "relaxed");
    assert_cuda(cudaThreadExchangeStreamCaptureMode(&(enum cudaStreamCaptureMode){cudaStreamCaptureModeRelaxed}));
    new_memory(KIB);
    ck_assert_int_eq(cudaStreamEndCapture(stream, &(cudaGraph_t){NULL}), cudaErrorStreamCaptureInvalidated);
}
END_TEST

START_TEST(cuda_free_synchronizes_without_invalidating_a_capture)
{
    char *freed = new_memory(KIB), *busy = new_memory(KIB);
    cudaStream_t recorder = new_stream();
    mock_launch_write(new_stream(), busy, KIB);
    assert_cuda(cudaStreamBeginCapture(recorder, cudaStreamCaptureModeRelaxed));
    assert_cuda(cudaFree(freed));
    ck_assert(!mock_is_pending(busy, KIB));
    assert_cuda(cudaStreamEndCapture(recorder, &(cudaGraph_t){NULL}));
}
END_TEST

START_TEST(waiting_for_a_blocked_kernel_is_a_violation)
{
    cudaStream_t blocked_kernel = new_stream(), other = new_stream();
    void *ordered;
    assert_cuda(cudaMallocAsync(&ordered, KIB, other));
    mock_launch_blocked_kernel(blocked_kernel);
    mock_finish_work();
    ck_assert_int_eq(cudaStreamQuery(blocked_kernel), cudaErrorNotReady);
    assert_cuda(cudaStreamSynchronize(other));
    assert_cuda(cudaFree(ordered));
    assert_violation(cudaFree(new_memory(KIB)), "waiting for the host");
    mock_unblock_kernel();
    assert_cuda(cudaDeviceSynchronize());
    ck_assert_str_eq(violation_message, "");
}
END_TEST

START_TEST(copies_work_but_the_host_cannot_touch_device_memory)
{
    char *first = new_memory(8), *second = new_memory(8), text[8] = "";
    assert_cuda(cudaMemcpy(first, "abcdefg", 8, cudaMemcpyHostToDevice));
    assert_cuda(cudaMemset(first, 'x', 2));
    assert_cuda(cudaMemcpy(second, first, 8, cudaMemcpyDefault));
    ck_assert(mock_is_pending(second, 8));
    assert_cuda(cudaMemcpy(text, second, 8, cudaMemcpyDeviceToHost));
    ck_assert_str_eq(text, "xxcdefg");
    assert_violation(cudaMemset(first, 0, 9), "past the end");

    int ends[2];
    ck_assert(pipe(ends) == 0 && write(ends[1], first, 1) == -1);
}
END_TEST

START_TEST(contexts_and_other_processes_use_gpu_memory)
{
    given_settings("MOCK_GPUS=8G,1G,2G", "CUDA_VISIBLE_DEVICES=1,0,-1,2", "MOCK_OTHER_PROCESSES=1:7:512M:other");
    int count;
    assert_cuda(cudaGetDeviceCount(&count));
    ck_assert_int_eq(count, 2);
    new_memory(256 * MIB);
    ck_assert_int_eq(cudaMalloc(&(void *){NULL}, 1), cudaErrorMemoryAllocation);
    ck_assert_int_eq(cudaGetLastError(), cudaErrorMemoryAllocation);
    assert_cuda(cudaGetLastError());
}
END_TEST

START_TEST(the_nth_call_fails_and_a_sticky_error_stays)
{
    mock_fail_once("cudaDeviceSynchronize", 2, cudaErrorIllegalAddress);
    assert_cuda(cudaDeviceSynchronize());
    new_memory(KIB);
    ck_assert_int_eq(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
    cudaGetLastError();
    ck_assert_int_eq(cudaFree(NULL), cudaErrorIllegalAddress);
    ck_assert(mock_stop_failing() == 1 && mock_count_calls("cudaDeviceSynchronize") == 2);
}
END_TEST

START_TEST(a_forked_child_cannot_use_cuda)
{
    int status;
    assert_cuda(cudaGetDeviceCount(&status));
    if (fork() == 0)
        _exit(cudaGetDeviceCount(&status));
    wait(&status);
    ck_assert_int_eq(WEXITSTATUS(status), cudaErrorInitializationError);
}
END_TEST

int main(void)
{
    return RUN_TESTS("mock", only_the_legacy_stream_orders_others_and_only_blocking_ones,
                     a_per_thread_streams_work_outlives_its_thread, an_event_orders_only_what_came_before_its_record,
                     work_is_pending_until_the_host_has_seen_it_finish,
                     a_destroyed_handle_is_caught_and_then_reused_with_a_new_id, a_wrong_device_is_caught,
                     calls_that_invalidate_a_capture_are_violations,
                     cuda_free_synchronizes_without_invalidating_a_capture, waiting_for_a_blocked_kernel_is_a_violation,
                     copies_work_but_the_host_cannot_touch_device_memory, contexts_and_other_processes_use_gpu_memory,
                     the_nth_call_fails_and_a_sticky_error_stays, a_forked_child_cannot_use_cuda);
}
