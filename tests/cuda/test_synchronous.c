/* Safe reuse through the synchronous calls. Each test writes the reused range on a stream that nothing else has
 * ordered, so the mock reports a violation unless the pool has waited. */
#include "fixture.h"

static void use_one_region(void)
{
    given_settings("VRAM_LIMIT=64M", "VRAM_GROWTH=off");
}

static char *free_while_busy(char *block, size_t bytes)
{
    mock_launch_write(new_stream(), block, bytes);
    free_without_synchronizing(block);
    return block;
}

static char *malloc_written_block(size_t bytes)
{
    char *block = malloc_block(bytes);
    mock_launch_write(new_stream(), block, bytes);
    return block;
}

START_TEST(fresh_memory_needs_no_wait)
{
    for (size_t bytes = 1; bytes <= GIB; bytes *= 4)
        malloc_written_block(bytes);
    ck_assert_uint_eq(count_host_waits(), 0);
}
END_TEST

START_TEST(a_free_returns_at_once_and_reuse_waits)
{
    use_one_region();
    char *block = free_while_busy(malloc_block(64 * MIB), 64 * MIB);
    ck_assert(mock_is_pending(block, 64 * MIB));
    ck_assert_uint_eq(count_host_waits(), 0);

    ck_assert_ptr_eq(malloc_written_block(64 * MIB), block);
    ck_assert_uint_eq(count_host_waits(), 1);
    ck_assert_uint_eq(get_current_stats().device_waits, 1);
}
END_TEST

START_TEST(one_synchronization_covers_every_earlier_free)
{
    use_one_region();
    char *blocks[8];
    for (int i = 0; i < 8; i++)
        blocks[i] = malloc_block(8 * MIB);
    for (int i = 0; i < 8; i += 2)
        free_while_busy(blocks[i], 8 * MIB);
    for (int i = 0; i < 4; i++)
        malloc_written_block(8 * MIB);
    ck_assert_uint_eq(count_host_waits(), 1);
}
END_TEST

START_TEST(both_halves_of_a_split_keep_the_pending_work)
{
    use_one_region();
    cudaStream_t stream = new_stream();
    make_pending_block(64 * MIB, stream);
    malloc_and_write(32 * MIB, stream);
    ck_assert_uint_eq(count_host_waits(), 0);
    malloc_written_block(32 * MIB);
    ck_assert_uint_eq(count_host_waits(), 1);
}
END_TEST

START_TEST(pending_work_survives_a_merge_with_clean_blocks)
{
    use_one_region();
    free_while_busy(malloc_block(16 * MIB), 16 * MIB);
    malloc_written_block(64 * MIB);
}
END_TEST

START_TEST(pending_work_survives_a_merge_with_an_older_free)
{
    use_one_region();
    char *left = malloc_block(16 * MIB), *middle = malloc_block(16 * MIB);
    malloc_block(2 * MIB);
    char *is_separate = malloc_block(30 * MIB);
    free_while_busy(left, 16 * MIB);
    free_while_busy(is_separate, 30 * MIB);
    malloc_written_block(30 * MIB);
    free_while_busy(middle, 16 * MIB);
    ck_assert_ptr_eq(malloc_written_block(32 * MIB), left);
}
END_TEST

START_TEST(small_blocks_are_as_safe_as_large_ones)
{
    enum { COUNT = 100 };
    given_settings("VRAM_LIMIT=1G");
    malloc_written_block(900 * MIB);
    cudaStream_t streams[COUNT];
    for (int i = 0; i < COUNT; i++)
        streams[i] = new_stream();
    for (int i = 0; i < 20 * COUNT; i++) {
        char *block = malloc_block(16 * KIB);
        mock_launch_write(streams[i % COUNT], block, 16 * KIB);
        assert_ok(vram_free(block));
    }
    ck_assert_uint_lt(count_host_waits(), COUNT); /* a clean block is preferred */
}
END_TEST

static void free_half_while_busy(void *block)
{
    free_while_busy(block, 32 * MIB);
}

static void free_half_in_another_thread(void *block)
{
    run_in_thread(free_half_while_busy, block);
}

START_TEST(synchronization_does_not_cover_a_free_made_after_it_began)
{
    use_one_region();
    char *first = malloc_block(32 * MIB), *second = malloc_block(32 * MIB);
    free_while_busy(first, 32 * MIB);
    run_during_next_call("cudaFreeOneByte", true, free_half_in_another_thread, second);
    malloc_written_block(32 * MIB);
    malloc_written_block(32 * MIB);
    ck_assert_uint_eq(count_host_waits(), 2);
}
END_TEST

static void allocate_one_half_and_free_the_other(void *block)
{
    malloc_written_block(32 * MIB);
    free_half_while_busy(block);
}

static void overtake(void *block)
{
    run_in_thread(allocate_one_half_and_free_the_other, block);
}

static void set_up_overtaken_synchronization(void)
{
    use_one_region();
    char *first = malloc_block(32 * MIB), *second = malloc_block(32 * MIB);
    free_while_busy(first, 32 * MIB);
    run_during_next_call("cudaFreeOneByte", true, overtake, second);
}

START_TEST(a_request_that_is_overtaken_during_its_wait_waits_again)
{
    set_up_overtaken_synchronization();
    malloc_written_block(32 * MIB);
    ck_assert_uint_eq(count_host_waits(), 3);
}
END_TEST

START_TEST(overtaken_request_leaves_the_block_pending_if_synchronization_fails)
{
    char *block;
    set_up_overtaken_synchronization();
    mock_fail_once("cudaFreeOneByte", 3, cudaErrorUnknown);
    assert_fails(vram_malloc(&block, 32 * MIB), VRAM_ERR_CUDA, "Synchronizing");
    malloc_written_block(32 * MIB);
}
END_TEST

START_TEST(failed_synchronization_covers_no_free)
{
    use_one_region();
    char *first = malloc_block(16 * MIB), *block;
    malloc_block(16 * MIB);
    free_while_busy(malloc_block(32 * MIB), 32 * MIB);
    free_while_busy(first, 16 * MIB);
    for (size_t bytes = 16 * MIB; bytes <= 32 * MIB; bytes *= 2) {
        mock_fail_once("cudaFreeOneByte", 1, cudaErrorUnknown);
        assert_fails(vram_malloc(&block, bytes), VRAM_ERR_CUDA, "Synchronizing");
        ck_assert_ptr_null(block);
    }
    ck_assert_int_eq(cudaGetLastError(), cudaSuccess);
    ck_assert_ptr_eq(malloc_written_block(16 * MIB), first);
}
END_TEST

START_TEST(synchronization_of_one_gpu_covers_no_free_on_another)
{
    use_one_region();
    given_settings("MOCK_GPUS=2x1G");
    for (int ordinal = 0; ordinal < 2; ordinal++) {
        assert_cuda(cudaSetDevice(ordinal));
        free_while_busy(malloc_block(64 * MIB), 64 * MIB);
    }
    for (int ordinal = 0; ordinal < 2; ordinal++) {
        assert_cuda(cudaSetDevice(ordinal));
        malloc_written_block(64 * MIB);
    }
}
END_TEST

START_TEST(the_wait_is_for_the_blocks_gpu_not_the_current_one)
{
    use_one_region();
    given_settings("MOCK_GPUS=2x1G");
    assert_ok(vram_device_push(device_named("gpu:1")));
    char *block = malloc_block(64 * MIB);
    mock_launch_write(cudaStreamPerThread, block, 64 * MIB);
    free_without_synchronizing(block);
    ck_assert(!mock_is_pending(malloc_block(64 * MIB), 64 * MIB));
    ck_assert(!mock_has_context(0));
}
END_TEST

START_TEST(a_synchronous_allocation_waits_for_the_legacy_stream_too)
{
    use_one_region();
    make_pending_block(64 * MIB, cudaStreamLegacy);
    malloc_written_block(64 * MIB);
}
END_TEST

START_TEST(an_aligned_block_is_safe_too)
{
    use_one_region();
    free_while_busy(malloc_block(64 * MIB), 64 * MIB);
    char *block;
    assert_ok(vram_allocate(&block, &(vram_request){.bytes = MIB, .alignment = 16 * MIB}));
    ck_assert_uint_eq((uintptr_t)block % (16 * MIB), 0);
    mock_launch_write(new_stream(), block, MIB);
}
END_TEST

START_TEST(a_synchronous_zero_fill_has_finished_on_return)
{
    use_one_region();
    char *block = malloc_block(64 * MIB);
    assert_cuda(cudaMemsetAsync(block, 7, 2 * MIB, new_stream()));
    free_without_synchronizing(block);
    assert_ok(vram_allocate(&block, &(vram_request){.bytes = 2 * MIB, .flags = VRAM_ZERO}));
    ck_assert(is_filled(block, 0, 2 * MIB));
    ck_assert(!mock_is_pending(block, 2 * MIB));
}
END_TEST

static void require_idle(void *block)
{
    require(!mock_is_pending(block, 64 * MIB));
}

START_TEST(a_trim_does_not_count_on_cuda_free_to_wait)
{
    run_during_next_call("cudaFree", false, require_idle, make_pending_block(64 * MIB, new_stream()));
    assert_ok(vram_trim(NULL));
    ck_assert_uint_eq(mock_get_allocated_bytes(0), 0);
    malloc_written_block(64 * MIB);
}
END_TEST

/* The mock reports a synchronization beside a blocked kernel as a deadlock. */
START_TEST(allocation_does_not_wait_for_a_kernel_launched_after_the_free)
{
    given_settings("MOCK_GPUS=80G");
    cudaStream_t communication = new_stream();
    for (size_t bytes = 1; bytes <= 16 * GIB; bytes *= 4) {
        assert_ok(vram_free(malloc_written_block(bytes)));
        uint64_t wait_count = count_host_waits();
        mock_launch_blocked_kernel(communication);
        char *same_size = malloc_written_block(bytes), *larger = malloc_written_block(2 * bytes);
        ck_assert_uint_eq(count_host_waits(), wait_count);
        mock_unblock_kernel();
        assert_ok(vram_free(same_size));
        assert_ok(vram_free(larger));
    }
}
END_TEST

START_TEST(rising_async_requests_do_not_wait_for_a_blocked_kernel)
{
    given_settings("MOCK_GPUS=80G");
    cudaStream_t streams[] = {new_stream(), new_stream(), cudaStreamLegacy};
    mock_launch_blocked_kernel(new_stream());
    for (size_t i = 1; i <= 300; i++)
        make_pending_block(i * 5 * MIB, streams[i % 3]);
    ck_assert_uint_eq(count_host_waits(), 0);
}
END_TEST

int main(void)
{
    return RUN_TESTS("plain", allocation_does_not_wait_for_a_kernel_launched_after_the_free,
                     rising_async_requests_do_not_wait_for_a_blocked_kernel, fresh_memory_needs_no_wait,
                     a_free_returns_at_once_and_reuse_waits, one_synchronization_covers_every_earlier_free,
                     both_halves_of_a_split_keep_the_pending_work, pending_work_survives_a_merge_with_clean_blocks,
                     pending_work_survives_a_merge_with_an_older_free, small_blocks_are_as_safe_as_large_ones,
                     synchronization_does_not_cover_a_free_made_after_it_began,
                     a_request_that_is_overtaken_during_its_wait_waits_again,
                     overtaken_request_leaves_the_block_pending_if_synchronization_fails,
                     failed_synchronization_covers_no_free, synchronization_of_one_gpu_covers_no_free_on_another,
                     the_wait_is_for_the_blocks_gpu_not_the_current_one,
                     a_synchronous_allocation_waits_for_the_legacy_stream_too, an_aligned_block_is_safe_too,
                     a_synchronous_zero_fill_has_finished_on_return, a_trim_does_not_count_on_cuda_free_to_wait);
}
