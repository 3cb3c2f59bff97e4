/* Work that CUDA's allocator covers although no call names its stream, and captures that no call names. */
#include "fixture.h"

#include <cuda.h>

static void use_one_block_pool(void)
{
    given_settings("VRAM_LIMIT=64M", "VRAM_GROWTH=off");
}

/* ---- The legacy stream's barrier */

START_TEST(legacy_stream_free_orders_blocking_streams)
{
    char *block;
    use_one_block_pool();
    cudaStream_t streams[] = {new_blocking_stream(), new_blocking_stream(), cudaStreamPerThread};
    for (int round = 0; round < 6; round++) {
        assert_ok(vram_malloc_async(&block, 64 * MIB, NULL));
        mock_launch_write(streams[round % 3], block, 64 * MIB);
        assert_ok(vram_free_async(block, NULL));
    }
    ck_assert_uint_eq(count_host_waits(), 0);
}
END_TEST

START_TEST(default_stream_promise_records_no_event)
{
    assert_ok(vram_set_default_stream_only(true));
    for (int round = 0; round < 3; round++)
        make_pending_block(MIB, NULL);
    ck_assert_uint_eq(mock_count_calls("cudaEventRecord"), 0);
}
END_TEST

/* ---- Peers */

static char *start_peer_copy(cudaStream_t *stream)
{
    given_settings("MOCK_GPUS=3x1G");
    use_one_block_pool();
    assert_cuda(cudaSetDevice(1));
    assert_cuda(cudaDeviceEnablePeerAccess(0, 0));
    *stream = new_stream();
    char *destination = malloc_block(64 * MIB);
    assert_cuda(cudaSetDevice(0));
    char *source = malloc_block(64 * MIB);
    assert_cuda(cudaMemcpyAsync(destination, source, KIB, cudaMemcpyDefault, *stream));
    return source;
}

START_TEST(synchronous_free_covers_a_copy_on_a_peers_stream)
{
    cudaStream_t stream;
    assert_ok(vram_free(start_peer_copy(&stream)));
    mock_launch_write(NULL, malloc_block(64 * MIB), 64 * MIB);
    ck_assert(!mock_has_context(2));
}
END_TEST

START_TEST(synchronization_does_not_wait_for_a_gpu_without_peer_access)
{
    cudaStream_t stream;
    char *source = start_peer_copy(&stream);
    assert_cuda(cudaSetDevice(2));
    mock_launch_blocked_kernel(new_stream());
    assert_cuda(cudaSetDevice(0));
    assert_ok(vram_free(source));
    malloc_block(64 * MIB);
}
END_TEST

/* ---- Green contexts */

START_TEST(synchronization_in_a_green_context_covers_the_primary_one)
{
    use_one_block_pool();
    char *block = malloc_block(64 * MIB);
    mock_launch_write(new_stream(), block, 64 * MIB);
    assert_cuda(cuCtxPushCurrent(mock_get_green_context(0)));
    assert_ok(vram_free(block));
    mock_launch_write(new_stream(), malloc_block(64 * MIB), 64 * MIB);
}
END_TEST

START_TEST(default_streams_of_two_contexts_are_different_streams)
{
    use_one_block_pool();
    assert_cuda(cudaSetDevice(0));
    for (int round = 0; round < 6; round++) {
        CUcontext primary = NULL;
        assert_cuda(cuDevicePrimaryCtxRetain(&primary, 0));
        assert_cuda(cuCtxSetCurrent(round % 2 ? mock_get_green_context(0) : primary));
        make_pending_block(64 * MIB, NULL);
    }
}
END_TEST

/* ---- Contexts from cuCtxCreate */

/* Leaves a freed block that the created context may still write, and the primary context current. */
static void free_block_of_created_context(const char *device, cudaStream_t stream, bool is_async)
{
    char *block;
    vram_request request = {.bytes = 64 * MIB, .device = device_named(device), .flags = is_async ? VRAM_ASYNC : 0};
    request.stream = is_async ? stream : NULL;
    assert_ok(vram_allocate(&block, &request));
    mock_launch_write(stream, block, 64 * MIB);
    if (is_async)
        assert_ok(vram_free_async(block, stream));
    assert_cuda(cuCtxPopCurrent(NULL));
    if (!is_async)
        assert_ok(vram_free(block));
}

START_TEST(reuse_waits_for_work_in_a_created_context)
{
    static const char *const devices[] = {"gpu:0", "managed:0", "pinned:0"};
    given_settings("VRAM_LIMIT=64M", "VRAM_PINNED_LIMIT=64M", "VRAM_MANAGED_LIMIT=64M");
    assert_cuda(cudaSetDevice(0));
    for (int round = 0; round < 12; round++) {
        char *block;
        assert_cuda(cuCtxPushCurrent(mock_get_created_context(0)));
        free_block_of_created_context(devices[round / 4], round & 1 ? new_stream() : NULL, round & 2);
        assert_ok(
            vram_allocate(&block, &(vram_request){.bytes = 64 * MIB, .device = device_named(devices[round / 4])}));
        ck_assert_msg(!mock_is_pending(block, 64 * MIB), "round %d", round);
        assert_ok(vram_free(block));
        assert_cuda(cuCtxDestroy(mock_get_created_context(0)));
    }
}
END_TEST

START_TEST(destroyed_context_is_not_synchronized)
{
    CUcontext context = mock_get_created_context(0);
    assert_cuda(cuCtxPushCurrent(context));
    char *block = malloc_block(64 * MIB);
    assert_cuda(cuCtxDestroy(context));
    assert_cuda(cudaMalloc(&(void *){NULL}, 1)); /* may get the address of an allocation of that context */
    assert_ok(vram_free(block));
    assert_ok(vram_shutdown());
}
END_TEST

START_TEST(created_context_of_a_gpu_without_peer_access_is_not_synchronized)
{
    given_settings("MOCK_GPUS=2x1G");
    char *block = malloc_block(64 * MIB);
    assert_cuda(cuCtxPushCurrent(mock_get_created_context(1)));
    malloc_block(MIB);
    mock_launch_blocked_kernel(new_stream());
    assert_ok(vram_free(block));
    ck_assert_uint_gt(count_host_waits(), 0);
}
END_TEST

/* ---- Other threads' captures */

static void allocate_fill_copy_and_trim(void *unused)
{
    char *block, byte = 1;
    (void)unused;
    assert_ok(vram_allocate(&block, &(vram_request){.bytes = 64 * MIB, .flags = VRAM_ZERO}));
    assert_ok(vram_copy(&byte, block, 1));
    require(byte == 0);
    assert_ok(vram_free(block));
    assert_ok(vram_trim(NULL));
}

START_TEST(synchronous_calls_do_not_invalidate_another_threads_capture)
{
    use_one_block_pool();
    for (int round = 0; round < 6; round++) {
        cudaStream_t stream = round % 2 ? new_blocking_stream() : new_stream();
        make_pending_block(64 * MIB, NULL);
        assert_cuda(cudaStreamBeginCapture(stream, (enum cudaStreamCaptureMode)(round / 2)));
        run_in_thread(allocate_fill_copy_and_trim, NULL);
        end_capture(stream);
    }
}
END_TEST

START_TEST(synchronization_on_a_full_gpu_is_capture_safe)
{
    size_t free_bytes = 0;
    char *block = malloc_block(64 * MIB);
    assert_cuda(cudaMemGetInfo(&free_bytes, NULL));
    mock_set_other_process(0, 1, free_bytes, "other");
    mock_fail_from("cudaMallocOneByte", 1, cudaErrorMemoryAllocation);
    cudaStream_t stream = capturing(new_stream());
    assert_ok(vram_free(block));
    ck_assert_uint_eq(mock_count_calls("cudaFreeOneByte"), 1);
    end_capture(stream);
}
END_TEST

START_TEST(synchronization_without_a_spare_token_is_capture_safe)
{
    given_settings("MOCK_GPUS=2x1G");
    mock_fail_from("cudaMallocOneByte", 1, cudaErrorMemoryAllocation);
    char *block = malloc_block(64 * MIB);
    cudaStream_t stream = capturing(new_stream());
    assert_cuda(cudaSetDevice(1));
    assert_cuda(cudaDeviceEnablePeerAccess(0, 0));
    assert_cuda(cudaMemcpyAsync(malloc_block(MIB), block, KIB, cudaMemcpyDefault, new_stream()));
    cudaStream_t peer_stream = capturing(new_stream());
    assert_ok(vram_free(block));
    ck_assert(!mock_is_pending(block, 64 * MIB));
    end_capture(peer_stream);
    end_capture(stream);
}
END_TEST

static void begin_capture_in_hook(const char *call, bool returning, void *stream)
{
    enum cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    (void)call;
    if (returning && cudaStreamIsCapturing(stream, &status) == cudaSuccess && status == cudaStreamCaptureStatusNone)
        assert_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
}

START_TEST(capture_may_begin_while_a_copy_blocks)
{
    char byte = 0, *peer_block, *block;
    given_settings("MOCK_GPUS=2x1G");
    block = malloc_block(MIB);
    assert_ok(vram_allocate(&peer_block, &(vram_request){.bytes = MIB, .device = device_named("gpu:1")}));
    cudaStream_t stream = new_blocking_stream();
    for (int round = 0; round < 2; round++) {
        mock_on_blocking_call(begin_capture_in_hook, stream);
        assert_ok(vram_copy(round ? peer_block : &byte, block, 1));
        mock_on_blocking_call(NULL, NULL);
        end_capture(stream);
    }
}
END_TEST

START_TEST(copy_waits_for_blocking_streams_and_no_others)
{
    char byte = 0, *block = malloc_block(MIB);
    mock_launch_write(new_blocking_stream(), block, MIB);
    mock_launch_blocked_kernel(new_stream());
    assert_ok(vram_copy(&byte, block, 1));
    ck_assert(!mock_is_pending(block, MIB));
}
END_TEST

/* A capture may begin between any check and any use of the legacy stream, so there must be no use. */
START_TEST(only_a_call_on_the_legacy_stream_uses_it)
{
    use_one_block_pool();
    cudaStream_t stream = new_stream();
    make_pending_block(64 * MIB, NULL);
    mock_reset_calls();
    malloc_and_write(64 * MIB, stream);
    ck_assert_uint_eq(mock_count_calls("cudaStreamQuery"), 0);
    ck_assert_uint_eq(mock_count_calls("cudaEventRecord"), 1); /* on `stream`, after its wait */
    ck_assert_uint_eq(count_host_waits(), 0);
}
END_TEST

/* ---- VRAM_SAME_STREAM */

START_TEST(same_stream_block_goes_to_another_stream_only_after_a_synchronization)
{
    char *block, *again;
    use_one_block_pool();
    cudaStream_t owner = new_stream(), unrecorded = new_stream();
    vram_request request = {.bytes = 64 * MIB, .stream = owner, .flags = VRAM_ASYNC | VRAM_SAME_STREAM};
    assert_ok(vram_allocate(&block, &request));
    assert_ok(vram_free_async(block, owner));
    assert_ok(vram_allocate(&again, &request));
    ck_assert(again == block && count_host_waits() == 0);

    mock_launch_write(unrecorded, block, 64 * MIB);
    assert_ok(vram_free_async(block, owner));
    ck_assert_uint_eq(mock_count_calls("cudaEventRecord"), 0);
    make_pending_block(64 * MIB, new_stream());
    ck_assert_uint_eq(count_host_waits(), 1);
}
END_TEST

int main(void)
{
    return RUN_TESTS(
        "implicit order", legacy_stream_free_orders_blocking_streams, default_stream_promise_records_no_event,
        synchronous_free_covers_a_copy_on_a_peers_stream, synchronization_does_not_wait_for_a_gpu_without_peer_access,
        synchronization_in_a_green_context_covers_the_primary_one,
        default_streams_of_two_contexts_are_different_streams,
        synchronous_calls_do_not_invalidate_another_threads_capture, synchronization_on_a_full_gpu_is_capture_safe,
        only_a_call_on_the_legacy_stream_uses_it, same_stream_block_goes_to_another_stream_only_after_a_synchronization,
        reuse_waits_for_work_in_a_created_context, destroyed_context_is_not_synchronized,
        created_context_of_a_gpu_without_peer_access_is_not_synchronized,
        synchronization_without_a_spare_token_is_capture_safe, capture_may_begin_while_a_copy_blocks,
        copy_waits_for_blocking_streams_and_no_others);
}
