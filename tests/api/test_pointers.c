/* Asking about pointers, and moving data. */
#include "support/pool.h"

#include <pthread.h>

START_TEST(any_pointer_into_a_live_block_describes_it)
{
    given_settings("VRAM_SIMULATE=on");
    vram_pointer_info info;
    ck_assert(!vram_owns(&info));
    char *first = block_of(1);
    float *matrix = NULL;
    assert_ok(vram_malloc_matrix_at((void **)&matrix, 2, 3, VRAM_FLOAT, "model.c", 12));
    assert_ok(vram_pointer_describe(matrix + 5, &info));
    ck_assert(info.block == matrix && info.device == device_named("gpu:0") && info.type == VRAM_FLOAT);
    ck_assert(info.rows == 2 && info.cols == 3 && info.bytes == 24);
    ck_assert(info.region_base == first && first + info.region_offset == (char *)(matrix + 5));
    ck_assert_str_eq(info.site, "model.c:12");

    ck_assert(vram_owns(matrix) && vram_owns(matrix + 5) && !vram_owns(matrix + 6) && !vram_owns(NULL));
    assert_ok(vram_free(matrix));
    ck_assert(!vram_owns(matrix));
    assert_fails(vram_pointer_describe(matrix, &info), VRAM_ERR_INVALID_POINTER, "not in a live block");
}
END_TEST

START_TEST(data_keeps_its_shape_when_copied_to_every_device)
{
    given_settings("VRAM_SIMULATE=2x1G", "VRAM_PARTITIONS=1M,1M;");
    const float values[] = {1, 2, 3};
    float *block = NULL;
    assert_ok(vram_allocate(&block, &(vram_request){.rows = 3, .cols = 1, .type = VRAM_FLOAT, .tag = "x"}));
    assert_ok(vram_copy(block, values, sizeof values));
    const char *tour[] = {"gpu:1", "gpu:2", "cpu:0", "gpu:0"};
    for (int i = 0; i < 4; i++) {
        vram_pointer_info info;
        assert_ok(vram_ensure_on(&block, block, device_named(tour[i])));
        assert_ok(vram_pointer_describe(block, &info));
        ck_assert(info.device == device_named(tour[i]) && info.rows == 3 && info.cols == 1 && info.type == VRAM_FLOAT);
        ck_assert_str_eq(info.tag, "x");
    }
    float back[3];
    assert_ok(vram_copy(back, block, sizeof back));
    ck_assert_mem_eq(back, values, sizeof values);
}
END_TEST

START_TEST(only_ensure_on_may_return_the_same_block)
{
    given_settings("VRAM_SIMULATE=on");
    void *block = block_of(8);
    void *result = NULL;
    assert_ok(vram_ensure_on(&result, block, NULL));
    ck_assert_ptr_eq(result, block);
    assert_ok(vram_copy_to(&result, block, NULL));
    ck_assert(result && result != block);
    assert_fails(vram_copy_to(&result, (char *)block + 1, NULL), VRAM_ERR_INVALID_POINTER, "Only whole blocks");
    ck_assert_ptr_null(result);
}
END_TEST

START_TEST(copy_past_the_end_of_a_block_is_rejected)
{
    given_settings("VRAM_SIMULATE=on");
    char host[32] = "unchanged";
    char *block = block_of(16);
    assert_fails(vram_copy(block, host, 17), VRAM_ERR_INVALID_ARGUMENT, "past its destination");
    assert_fails(vram_copy(host, block + 8, 9), VRAM_ERR_INVALID_ARGUMENT, "past its source: only 8");
    assert_fails(vram_copy(NULL, block, 1), VRAM_ERR_INVALID_ARGUMENT, "NULL");
    assert_ok(vram_free(block));
    assert_fails(vram_copy(host, block, 1), VRAM_ERR_INVALID_POINTER, "not in a live block");
    ck_assert_str_eq(host, "unchanged");
}
END_TEST

static void *describe_first_block(void *unused)
{
    vram_pointer_info info;
    float *block;
    assert_ok(vram_malloc_matrix(&block, 32, 32, VRAM_FLOAT));
    assert_ok(vram_pointer_describe(block, &info));
    ck_assert(info.bytes == 4096 && info.rows == 32 && info.cols == 32);
    return unused;
}

START_TEST(a_threads_first_block_is_recorded_as_it_was_asked_for)
{
    given_settings("VRAM_SIMULATE=on");
    describe_first_block(NULL);
    pthread_t thread;
    ck_assert(pthread_create(&thread, NULL, describe_first_block, NULL) == 0 && pthread_join(thread, NULL) == 0);
}
END_TEST

int main(void)
{
    return RUN_TESTS("pointers", any_pointer_into_a_live_block_describes_it,
                     data_keeps_its_shape_when_copied_to_every_device, only_ensure_on_may_return_the_same_block,
                     copy_past_the_end_of_a_block_is_rejected, a_threads_first_block_is_recorded_as_it_was_asked_for);
}
