/* A device reset that libvram is not told about. The mock reports any use of a destroyed address, event or context. */
#include "fixture.h"

#include <cuda.h>

static void assert_valid_block(char *block, size_t bytes, cudaStream_t stream)
{
    void *other = NULL;
    assert_cuda(cudaMalloc(&other, 64 * MIB)); /* takes the addresses that the reset has freed */
    ck_assert(block + bytes <= (char *)other || (char *)other + 64 * MIB <= block);
    mock_launch_write(stream, block, bytes);
    check_pools();
}

static cudaStream_t select_stream(int kind)
{
    return kind == 0 ? cudaStreamLegacy : kind == 1 ? cudaStreamPerThread : new_stream();
}

START_TEST(synchronous_allocation_after_a_reset_is_valid)
{
    for (int round = 0; round < 3; round++) {
        char *block = malloc_block(MIB);
        assert_valid_block(block, MIB, NULL);
        assert_ok(vram_free(block));
        assert_cuda(cudaDeviceReset());
    }
}
END_TEST

START_TEST(async_allocation_after_a_reset_is_valid_on_every_kind_of_stream)
{
    for (int round = 0; round < 9; round++) {
        make_pending_block(MIB, select_stream(round / 3));
        assert_cuda(cudaDeviceReset());
        cudaStream_t stream = select_stream(round % 3);
        assert_valid_block(malloc_and_write(MIB, stream), MIB, stream);
    }
}
END_TEST

START_TEST(reset_is_detected_under_the_default_stream_promise)
{
    assert_ok(vram_set_default_stream_only(true));
    assert_ok(vram_free(malloc_block(MIB)));
    assert_cuda(cuDevicePrimaryCtxReset(0));
    assert_valid_block(malloc_block(MIB), MIB, NULL);
}
END_TEST

START_TEST(free_and_trim_after_a_reset_release_no_other_allocation)
{
    void *others[4];
    char *block = malloc_block(64 * MIB), *async_block = malloc_and_write(64 * MIB, NULL);
    make_pending_block(64 * MIB, NULL);
    assert_cuda(cudaDeviceReset());
    for (int i = 0; i < 4; i++)
        assert_cuda(cudaMalloc(&others[i], 64 * MIB));
    assert_ok(vram_free_async(async_block, NULL));
    assert_ok(vram_free(block));
    assert_ok(vram_trim(NULL));
    ck_assert_uint_eq(mock_get_allocated_bytes(0), 256 * MIB);
    ck_assert_uint_eq(get_current_stats().reserved_bytes, 0);
}
END_TEST

START_TEST(limit_and_log_continue_after_a_reset_with_live_blocks)
{
    char *block;
    given_settings("VRAM_LIMIT=1G", "VRAM_TRACE=2", "VRAM_TRACE_FILE=log");
    capture_stderr();
    malloc_block(900 * MIB);
    assert_cuda(cudaDeviceReset());
    ck_assert_uint_eq(get_current_stats().live_blocks, 0);
    assert_valid_block(malloc_block(901 * MIB), 901 * MIB, NULL);
    ck_assert_int_eq(vram_malloc(&block, 200 * MIB), VRAM_ERR_OUT_OF_MEMORY);
    assert_cuda(cudaDeviceReset());
    assert_ok(vram_shutdown());
    ck_assert(!mock_has_context(0));
    ck_assert_uint_eq(count_of(file_text("log"), "Freed buffer"), 2);
    ck_assert_uint_eq(count_of(file_text("log"), "Reset = 1"), 2);
}
END_TEST

START_TEST(every_partition_is_reserved_again)
{
    char *block;
    given_settings("VRAM_PARTITIONS=a=64M,b=64M", "VRAM_GROWTH=off");
    vram_request request = {.bytes = 64 * MIB, .device = device_named("b")};
    assert_ok(vram_allocate(&block, &request));
    assert_cuda(cudaDeviceReset());
    malloc_block(64 * MIB);
    assert_ok(vram_allocate(&block, &request));
    ck_assert_uint_eq(mock_get_allocated_bytes(0), 128 * MIB);
    assert_valid_block(block, 64 * MIB, NULL);
}
END_TEST

START_TEST(virtual_memory_is_reused_after_a_reset)
{
    given_settings("VRAM_VIRTUAL=on", "VRAM_LIMIT=128M");
    malloc_and_write(100 * MIB, new_stream());
    assert_cuda(cudaDeviceReset());
    char *block = malloc_block(100 * MIB);
    assert_valid_block(block, 100 * MIB, NULL);
    assert_ok(vram_free(block));
    assert_ok(vram_shutdown());
    ck_assert_uint_eq(mock_get_reserved_address_bytes(), 0);
}
END_TEST

START_TEST(reset_of_one_gpu_keeps_the_blocks_of_another)
{
    char *pinned;
    given_settings("MOCK_GPUS=2x1G");
    char *kept = malloc_block(MIB);
    vram_request request = {.bytes = MIB, .device = device_named("pinned:0")};
    assert_cuda(cudaSetDevice(1));
    malloc_block(MIB);
    for (int round = 0; round < 2; round++) { /* GPU 1's event for pinned memory is destroyed, and the memory is not */
        assert_ok(vram_allocate(&pinned, &request));
        mock_launch_write(NULL, pinned, MIB);
        assert_ok(vram_free_async(pinned, NULL));
        assert_cuda(cudaDeviceReset());
        assert_valid_block(malloc_block(MIB), MIB, NULL);
    }
    mock_launch_write(NULL, kept, MIB);
    assert_ok(vram_free(kept));
}
END_TEST

START_TEST(pinned_and_managed_allocations_after_a_reset_are_valid)
{
    char *block;
    for (int round = 0; round < 4; round++) {
        vram_request request = {.bytes = MIB, .device = device_named(round < 2 ? "pinned:0" : "managed:0")};
        assert_ok(vram_allocate(&block, &request));
        mock_launch_write(NULL, block, MIB);
        assert_ok(vram_free_async(block, NULL));
        assert_cuda(cudaDeviceReset());
    }
}
END_TEST

START_TEST(blocks_of_a_graph_are_dropped_by_a_reset)
{
    char *block;
    cudaStream_t stream = capturing(new_stream());
    assert_ok(vram_allocate(&block, &(vram_request){.bytes = MIB, .stream = stream, .flags = VRAM_ASYNC | VRAM_GRAPH}));
    assert_ok(vram_free_async(block, stream));
    assert_ok(
        vram_allocate(&block, &(vram_request){.bytes = 8 * MIB, .stream = stream, .flags = VRAM_ASYNC | VRAM_GRAPH}));
    end_capture(stream);
    assert_cuda(cudaDeviceReset());
    ck_assert_uint_eq(get_current_stats().reserved_bytes, 0);
    assert_valid_block(malloc_block(MIB), MIB, NULL);
}
END_TEST

/* GPU 0's pool has not noticed the reset, and lists blocks at the addresses that GPU 1's regions then get. */
START_TEST(addresses_of_a_reset_gpu_may_go_to_another_gpu)
{
    enum { BLOCK_COUNT = 12 };
    given_settings("MOCK_GPUS=2x4G");
    for (size_t scale = 1; scale <= 3; scale++) {
        char *blocks[BLOCK_COUNT];
        assert_cuda(cudaSetDevice(0));
        for (int i = 0; i < BLOCK_COUNT; i++)
            malloc_block(64 * MIB);
        assert_ok(vram_free(malloc_block(KIB))); /* the next free looks in this pool first */
        assert_cuda(cudaDeviceReset());
        assert_cuda(cudaSetDevice(1));
        for (int i = 0; i < BLOCK_COUNT; i++)
            blocks[i] = malloc_block(scale * 64 * MIB);
        for (int i = 0; i < BLOCK_COUNT; i++) {
            ck_assert(vram_owns(blocks[i] + scale * 64 * MIB - 1));
            assert_ok(vram_free(blocks[i]));
        }
        ck_assert_uint_eq(get_current_stats().live_blocks, 0);
        assert_ok(vram_trim(NULL));
    }
    assert_ok(vram_shutdown());
}
END_TEST

int main(void)
{
    return RUN_TESTS("reset", synchronous_allocation_after_a_reset_is_valid,
                     async_allocation_after_a_reset_is_valid_on_every_kind_of_stream,
                     reset_is_detected_under_the_default_stream_promise,
                     free_and_trim_after_a_reset_release_no_other_allocation,
                     limit_and_log_continue_after_a_reset_with_live_blocks, every_partition_is_reserved_again,
                     virtual_memory_is_reused_after_a_reset, reset_of_one_gpu_keeps_the_blocks_of_another,
                     pinned_and_managed_allocations_after_a_reset_are_valid, blocks_of_a_graph_are_dropped_by_a_reset,
                     addresses_of_a_reset_gpu_may_go_to_another_gpu);
}
