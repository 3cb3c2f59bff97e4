/* What can be asked for, and what a bad request or a bad free gets. */
#include "support/pool.h"

#include <math.h>

static vram_pointer_info info_of(const void *pointer)
{
    vram_pointer_info info;
    assert_ok(vram_pointer_describe(pointer, &info));
    return info;
}

START_TEST(nothing_is_null_and_null_frees)
{
    given_settings("VRAM_SIMULATE=on");
    assert_ok(vram_free(NULL));
    void *block = &block;
    assert_ok(vram_malloc(&block, 0));
    ck_assert_ptr_null(block);
    assert_ok(vram_malloc_matrix(&block, 0, SIZE_MAX, VRAM_DOUBLE));
    assert_ok(vram_free_async(NULL, NULL));
    ck_assert_uint_eq(stats_of(NULL).allocations + stats_of(NULL).frees, 0);
}
END_TEST

START_TEST(shapes_give_their_sizes)
{
    given_settings("VRAM_SIMULATE=on");
    double *block = NULL;
    size_t pitch = 0;
    assert_ok(vram_malloc_matrix(&block, 3, 5, VRAM_COMPLEX_DOUBLE));
    ck_assert_uint_eq(info_of(block).bytes, 240);
    assert_ok(vram_allocate(&block, &(vram_request){.rows = 3, .cols = 5, .leading_dimension = 8, .type = VRAM_FLOAT}));
    ck_assert_uint_eq(info_of(block).bytes, 160);
    assert_ok(vram_allocate(&block, &(vram_request){.bytes = 80, .type = VRAM_DOUBLE}));
    ck_assert_uint_eq(info_of(block).cols, 10);
    assert_ok(vram_malloc_pitch(&block, &pitch, 513, 7));
    ck_assert_uint_eq(pitch, 1024);
    ck_assert(info_of(block).bytes == 7168 && info_of(block).rows == 7 && info_of(block).cols == 513);
}
END_TEST

#define assert_invalid(part, ...) \
    do { \
        void *block = &block; \
        assert_fails(vram_allocate(&block, &(vram_request){__VA_ARGS__}), VRAM_ERR_INVALID_ARGUMENT, part); \
        ck_assert_ptr_null(block); \
    } while (0)

START_TEST(invalid_request_is_rejected_with_its_cause)
{
    given_settings("VRAM_SIMULATE=on");
    assert_invalid("overflows", .rows = SIZE_MAX / 2, .cols = 3);
    assert_invalid("overflows", .rows = SIZE_MAX / 4, .cols = 1, .type = VRAM_DOUBLE);
    assert_invalid("leading dimension of 2", .rows = 3, .cols = 1, .leading_dimension = 2);
    assert_invalid("needs 12 bytes", .bytes = 4, .rows = 3, .cols = 1, .type = VRAM_FLOAT);
    assert_invalid("99 is not a vram_type", .bytes = 1, .type = (vram_type)99);
    assert_invalid("power of two", .bytes = 1, .alignment = 768);
    assert_invalid("does not know", .bytes = 1, .flags = 1U << 20);
    assert_invalid("VRAM_ASYNC", .bytes = 1, .stream = (vram_stream)0x100);
    assert_invalid("not a device", .bytes = 1, .device = (vram_device *)0x100);

    void *block = NULL;
    size_t pitch = 1;
    assert_fails(vram_malloc(NULL, 1), VRAM_ERR_INVALID_ARGUMENT, "`out`");
    assert_fails(vram_allocate(&block, NULL), VRAM_ERR_INVALID_ARGUMENT, "`request`");
    assert_fails(vram_malloc_pitch(&block, NULL, 1, 1), VRAM_ERR_INVALID_ARGUMENT, "`pitch`");
    assert_fails(vram_malloc_pitch(&block, &pitch, SIZE_MAX, 1), VRAM_ERR_INVALID_ARGUMENT, "overflows");
    ck_assert_uint_eq(pitch, 0);
    assert_ok(vram_free(block_of(1)));
}
END_TEST

START_TEST(a_huge_size_is_out_of_memory_and_never_wraps)
{
    given_settings("VRAM_SIMULATE=on", "VRAM_DEBUG=guard");
    capture_stderr();
    void *block = NULL;
    for (size_t less = 0; less < 4096; less += 255)
        assert_allocation_fails(SIZE_MAX - less, "device");
    ck_assert_int_eq(vram_allocate(&block, &(vram_request){.bytes = SIZE_MAX, .alignment = SIZE_MAX / 2 + 1}),
                     VRAM_ERR_OUT_OF_MEMORY);
    block_of(1);
}
END_TEST

START_TEST(structs_from_other_versions_work)
{
    given_settings("VRAM_SIMULATE=on");
    void *block = NULL;
    struct {
        vram_request known;
        size_t later;
    } request = {.known.bytes = 100};
    assert_ok(vram_allocate_at(&block, &request.known, sizeof request, NULL, 0));
    request.later = 1;
    assert_fails(vram_allocate_at(&block, &request.known, sizeof request, NULL, 0), VRAM_ERR_INVALID_ARGUMENT,
                 "not know");

    vram_stats stats[2];
    memset(stats, 0xFF, sizeof stats);
    assert_ok(vram_device_stats_sized(NULL, stats, sizeof(size_t)));
    ck_assert(stats[0].live_bytes == 100 && stats[0].peak_live_bytes == SIZE_MAX);
    assert_ok(vram_device_stats_sized(NULL, stats, sizeof stats));
    ck_assert(stats[0].peak_live_bytes == 100 && stats[1].live_bytes == 0);
}
END_TEST

START_TEST(every_macro_is_also_a_function)
{
    given_settings("VRAM_SIMULATE=on");
    void *blocks[7];
    size_t pitch = 0;
    assert_ok((vram_malloc)(&blocks[0], 1));
    assert_ok((vram_malloc_async)(&blocks[1], 1, NULL));
    assert_ok((vram_malloc_matrix)(&blocks[2], 1, 1, VRAM_INT));
    assert_ok((vram_malloc_pitch)(&blocks[3], &pitch, 1, 1));
    assert_ok((vram_allocate)(&blocks[4], &(vram_request){.bytes = 1}));
    assert_ok((vram_copy_to)(&blocks[5], blocks[0], NULL));
    assert_ok((vram_ensure_on)(&blocks[6], blocks[0], device_named("cpu:0")));
    for (int i = 0; i < 7; i++) {
        vram_pointer_info info;
        assert_ok((vram_pointer_describe)(blocks[i], &info));
        assert_contains(info.site, "test_requests");
        assert_contains(info.site, "+0x");
        assert_ok(i % 2 ? (vram_free)(blocks[i]) : (vram_free_async)(blocks[i], NULL));
    }
    vram_stats stats;
    vram_gpu_info gpu;
    vram_device_info device;
    assert_ok((vram_device_stats)(NULL, &stats));
    assert_ok((vram_gpu_describe)(0, &gpu));
    assert_ok((vram_device_describe)(NULL, &device));
    ck_assert(stats.frees == 6 && gpu.simulated && device.in_host_memory);
    ck_assert_str_eq(vram_status_name(VRAM_ERR_BUSY), "VRAM_ERR_BUSY");
}
END_TEST

START_TEST(a_zero_fill_covers_a_used_block_exactly)
{
    given_settings("VRAM_SIMULATE=on", "VRAM_LIMIT=4M", "VRAM_GROWTH=off");
    char *all = block_of(4 * MIB);
    memset(all, 1, 4 * MIB);
    assert_ok(vram_free(all));
    block_of(512);
    char *zeros = NULL;
    size_t bytes = 2 * MIB + 100;
    assert_ok(vram_allocate(&zeros, &(vram_request){.bytes = bytes, .flags = VRAM_ZERO}));
    ck_assert(zeros[-1] == 1 && zeros[bytes] == 1 && !memchr(zeros, 1, bytes));
}
END_TEST

START_TEST(tags_nest_and_are_copied)
{
    given_settings("VRAM_SIMULATE=on");
    char name[] = "outer";
    void *own = NULL;
    assert_ok(vram_tag_push(name));
    name[0] = 'X';
    assert_ok(vram_tag_push("inner"));
    ck_assert_str_eq(info_of(block_of(1)).tag, "inner");
    assert_ok(vram_allocate(&own, &(vram_request){.bytes = 1, .tag = name}));
    ck_assert_str_eq(info_of(own).tag, "Xuter");
    assert_ok(vram_tag_pop());
    ck_assert_str_eq(info_of(block_of(1)).tag, "outer");
    assert_ok(vram_tag_pop());
    ck_assert_ptr_null(info_of(block_of(1)).tag);
    assert_fails(vram_tag_pop(), VRAM_ERR_INVALID_ARGUMENT, "nothing to pop");
    while (vram_tag_push("deep") == VRAM_OK)
        continue;
    assert_contains(vram_last_error(), "Is a pop missing?");
}
END_TEST

START_TEST(invalid_free_is_rejected_with_its_cause)
{
    int foreign = 0;
    given_settings("VRAM_SIMULATE=on");
    capture_stderr();
    assert_fails(vram_free(&foreign), VRAM_ERR_INVALID_POINTER, "foreign free");
    char *live = block_of(4096);
    void *freed = block_of(4096);
    assert_ok(vram_free(freed));

    assert_fails(vram_free(freed), VRAM_ERR_INVALID_POINTER, "double free at ");
    assert_fails(vram_free_async(freed, (vram_stream)0x100), VRAM_ERR_INVALID_POINTER, "double free");
    assert_fails(vram_free(live + 512), VRAM_ERR_INVALID_POINTER, "512 bytes into the block");
    assert_fails(vram_free(&foreign), VRAM_ERR_INVALID_POINTER, "foreign free");
    const char *said = captured_stderr();
    ck_assert_uint_eq(count_of(said, "vram: Rejected a"), 5);
    assert_contains(said, "test_requests.c:");
    assert_ok(vram_free(live));
    ck_assert_uint_eq(stats_of(NULL).frees, 2);
}
END_TEST

START_TEST(debug_modes_show_unset_values_and_overruns)
{
    given_settings("VRAM_SIMULATE=on", "VRAM_DEBUG=nan,guard");
    capture_stderr();
    float *values = block_of(3 * sizeof(float));
    ck_assert(isnan(values[2]));
    values[2] = 1;
    assert_ok(vram_free(values));
    ck_assert(isnan(values[2]));

    char *block = block_of(10);
    block[10] = 0;
    assert_fails(vram_free(block), VRAM_ERR_OVERRUN, "byte 10 of it");
    assert_ok(vram_allocate(&block, &(vram_request){.bytes = 10, .alignment = 4096}));
    block[-3] = 0;
    assert_fails(vram_free(block), VRAM_ERR_OVERRUN, "byte -3 of it");
    ck_assert_uint_eq(count_of(captured_stderr(), "Something wrote"), 2);
    ck_assert_uint_eq(stats_of(NULL).live_blocks, 0);
}
END_TEST

int main(void)
{
    return RUN_TESTS("requests", nothing_is_null_and_null_frees, shapes_give_their_sizes,
                     invalid_request_is_rejected_with_its_cause, a_huge_size_is_out_of_memory_and_never_wraps,
                     structs_from_other_versions_work, every_macro_is_also_a_function,
                     a_zero_fill_covers_a_used_block_exactly, tags_nest_and_are_copied,
                     invalid_free_is_rejected_with_its_cause, debug_modes_show_unset_values_and_overruns);
}
