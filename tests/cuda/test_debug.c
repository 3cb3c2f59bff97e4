/* The debug modes, where the host cannot touch the memory and fills are work like any other. */
#include "fixture.h"

static void set_debug_mode(const char *modes)
{
    given_settings(modes, "VRAM_LIMIT=4M", "VRAM_GROWTH=off");
    capture_stderr();
}

START_TEST(nan_fills_a_synchronous_block_before_returning_it)
{
    set_debug_mode("VRAM_DEBUG=nan");
    char *block = malloc_block(3 * MIB);
    ck_assert(is_filled(block, 0xFF, 3 * MIB));
    ck_assert(!mock_is_pending(block, 3 * MIB));
}
END_TEST

START_TEST(nan_fills_a_freed_block_only_after_its_last_use)
{
    set_debug_mode("VRAM_DEBUG=nan");
    char *block = malloc_block(3 * MIB);
    assert_cuda(cudaMemsetAsync(block, 1, 3 * MIB, new_stream()));
    assert_ok(vram_free(block));
    ck_assert(is_filled(block, 0xFF, 3 * MIB));
    malloc_and_write(3 * MIB, new_stream());
}
END_TEST

START_TEST(nan_fills_in_stream_order)
{
    set_debug_mode("VRAM_DEBUG=nan");
    cudaStream_t streams[] = {new_stream(), cudaStreamLegacy, cudaStreamPerThread, new_stream()};
    for (int i = 0; i < 4; i++) {
        char *block = malloc_and_write(3 * MIB, streams[i]);
        ck_assert(is_filled(block, 0xFF, 3 * MIB));
        assert_cuda(cudaMemsetAsync(block, 1, 3 * MIB, streams[i]));
        assert_ok(vram_free_async(block, streams[i]));
        ck_assert(is_filled(block, 0xFF, 3 * MIB));
    }
}
END_TEST

START_TEST(a_zero_fill_wins_over_nan)
{
    set_debug_mode("VRAM_DEBUG=nan,guard");
    char *block;
    assert_ok(vram_allocate(&block, &(vram_request){.bytes = 1000, .flags = VRAM_ZERO}));
    ck_assert(is_filled(block, 0, 1000));
    assert_ok(vram_free(block));
}
END_TEST

START_TEST(guard_sees_a_pending_write_on_either_side)
{
    set_debug_mode("VRAM_DEBUG=guard");
    cudaStream_t stream = new_stream();
    for (int i = 0; i < 4; i++) {
        char *block = malloc_and_write(1000, stream);
        ck_assert_uint_eq((uintptr_t)block % 512, 0);
        assert_cuda(cudaMemsetAsync(i % 2 ? block - 1 : block + 1000, 0, 1, stream));
        ck_assert_int_eq(i < 2 ? vram_free(block) : vram_free_async(block, stream), VRAM_ERR_OVERRUN);
        assert_contains(captured_stderr(), "fixture.c:");
        ck_assert(!vram_owns(block));
    }
}
END_TEST

START_TEST(guard_accepts_a_block_written_to_its_ends)
{
    set_debug_mode("VRAM_DEBUG=guard");
    for (size_t bytes = 511; bytes <= 513; bytes++) {
        cudaStream_t stream = new_stream();
        char *block = malloc_and_write(bytes, stream);
        assert_cuda(cudaMemsetAsync(block, 0, bytes, stream));
        assert_ok(vram_free_async(block, stream));
    }
    ck_assert_str_eq(captured_stderr(), "");
}
END_TEST

static void leak_a_block(void *unused)
{
    (void)unused;
    assert_ok(vram_tag_push("halo"));
    malloc_and_write(3 * MIB, new_stream());
}

START_TEST(leaks_are_listed_at_exit_without_cuda)
{
    set_debug_mode("VRAM_DEBUG=leaks");
    given_settings("MOCK_SUMMARY=calls");
    ck_assert_int_eq(run_in_forked_child(leak_a_block, NULL), 0);
    assert_contains(captured_stderr(), "tag \"halo\"");
    assert_contains(file_text("calls"), "late_calls 0\n");
}
END_TEST

START_TEST(an_injected_failure_changes_nothing_on_the_gpu)
{
    given_settings("VRAM_FAIL_AT=2");
    capture_stderr();
    cudaStream_t stream = new_stream();
    char *block = malloc_and_write(MIB, stream);
    assert_fails(vram_malloc_async(&block, GIB, stream), VRAM_ERR_OUT_OF_MEMORY, "VRAM_FAIL_AT");
    ck_assert_uint_eq(mock_count_calls("cudaMalloc"), 1);
    malloc_and_write(GIB, stream);
}
END_TEST

START_TEST(without_a_pool_each_request_is_one_exact_cuda_malloc)
{
    given_settings("VRAM_POOL=off");
    cudaStream_t stream = new_stream();
    char *synchronous = malloc_block(1000), *ordered = malloc_and_write(3 * MIB + 1, stream);
    ck_assert_uint_eq(mock_count_calls("cudaMalloc"), 2);
    /* Any padding would hide an overrun from compute-sanitizer. */
    ck_assert_int_eq(mock_get_device(synchronous + 1000), -1);
    ck_assert_int_eq(mock_get_device(ordered + 3 * MIB + 1), -1);
    assert_ok(vram_free(synchronous));
    assert_ok(vram_free_async(ordered, stream));
    ck_assert_uint_eq(mock_get_allocated_bytes(0), 0);
}
END_TEST

START_TEST(without_a_pool_a_limit_still_holds)
{
    given_settings("VRAM_POOL=off", "VRAM_LIMIT=64M", "VRAM_GROWTH=off");
    capture_stderr();
    char *block = malloc_block(64 * MIB), *more;
    assert_fails(vram_malloc(&more, 1), VRAM_ERR_OUT_OF_MEMORY, "limit");
    assert_ok(vram_free(block));
    malloc_block(64 * MIB);
    ck_assert_uint_eq(mock_get_peak_bytes(0), 64 * MIB);
}
END_TEST

int main(void)
{
    return RUN_TESTS("debug", nan_fills_a_synchronous_block_before_returning_it,
                     nan_fills_a_freed_block_only_after_its_last_use, nan_fills_in_stream_order,
                     a_zero_fill_wins_over_nan, guard_sees_a_pending_write_on_either_side,
                     guard_accepts_a_block_written_to_its_ends, leaks_are_listed_at_exit_without_cuda,
                     an_injected_failure_changes_nothing_on_the_gpu,
                     without_a_pool_each_request_is_one_exact_cuda_malloc, without_a_pool_a_limit_still_holds);
}
