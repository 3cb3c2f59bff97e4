/* The settings and device names that TensorFlow, CNTK, MXNet and PyTorch users bring, on the mock. */
#include "cuda/fixture.h"

#include "base/compiler.h"

#include <stdio.h>

static vram_device_info describe_device(const char *name)
{
    vram_device_info info;
    assert_ok(vram_device_describe(device_named(name), &info));
    return info;
}

static void allocate_and_launch(void *expected_ordinal)
{
    int ordinal = -1;
    char *block = malloc_block(KIB);
    ck_assert_int_eq(cudaGetDevice(&ordinal), cudaSuccess);
    ck_assert_int_eq(ordinal, *(int *)expected_ordinal);
    ck_assert_int_eq(mock_get_device(block), ordinal);
    ck_assert_int_eq(cudaMemset(block, 0, KIB), cudaSuccess);
}

START_TEST(a_thread_that_chose_no_device_uses_the_first_visible_gpu)
{
    given_settings("MOCK_GPUS=3x2G");
    assert_ok(vram_set_visible_gpus((int[]){2, 1}, 2));
    allocate_and_launch(&(int){2});
    run_in_thread(allocate_and_launch, &(int){2});
    ck_assert_int_eq(cudaSetDevice(1), cudaSuccess);
    allocate_and_launch(&(int){1});
    ck_assert(!mock_has_context(0));
}
END_TEST

START_TEST(a_uuid_selects_a_visible_gpu)
{
    given_settings("MOCK_GPUS=3x2G");
    vram_gpu_info gpu;
    assert_ok(vram_gpu_describe(2, &gpu));
    char list[128];
    int count = 0;
    capture_stderr();
    assert_ok(vram_set_option("VRAM_VISIBLE_GPUS", "GPU-"));
    assert_fails(vram_device_count(&count), VRAM_ERR_CONFIG, "starts the UUID of 3 ");
    assert_ok(vram_set_option("VRAM_VISIBLE_GPUS", "GPU-ffffffff"));
    assert_fails(vram_device_count(&count), VRAM_ERR_CONFIG, "starts the UUID of 0 ");
    snprintf(list, sizeof list, "2,%s", gpu.uuid);
    assert_ok(vram_set_option("VRAM_VISIBLE_GPUS", list));
    assert_fails(vram_device_count(&count), VRAM_ERR_CONFIG, "GPU 2 twice");
    snprintf(list, sizeof list, "%.12s,0", gpu.uuid);
    assert_ok(vram_set_option("VRAM_VISIBLE_GPUS", list));
    ck_assert(describe_device("gpu:0").cuda_ordinal == 2 && describe_device("gpu:1").cuda_ordinal == 0);
}
END_TEST

START_TEST(each_frameworks_spelling_finds_its_device)
{
    static const char *const cases[][2] = {
        {"gpu", "gpu:0"},
        {"gpu()", "gpu:0"},
        {"GPU1", "gpu:1"},
        {"/GPU", "gpu:0"},
        {"cpu()", "cpu:0"},
        {"CPU", "cpu:0"},
        {"cuda", "gpu:2"},
        {"cuda0", "gpu:0"},
        {"/physical_device:GPU:1", "gpu:2"},
        {"/physical_device:CPU:0", "cpu:0"},
        {"GPU[1] GeForce GTX 960M", "gpu:1"},
        {"managed()", "managed:0"},
        {"pinned", "gpu:2"},
    };
    given_settings("MOCK_GPUS=2x4G", "VRAM_PARTITIONS=1G,1G;pinned=1G");
    ck_assert_int_eq(cudaSetDevice(1), cudaSuccess);
    for (size_t i = 0; i < VRAM_COUNT(cases); i++) {
        vram_device_info info = describe_device(cases[i][0]);
        ck_assert_str_eq(info.name, cases[i][1]);
    }
}
END_TEST

START_TEST(a_fraction_is_a_share_of_the_cgroups_device_memory)
{
    given_settings("MOCK_GPUS=2x16G", "VRAM_FRACTION=0.5");
    char bus_id[32], shards[128];
    ck_assert_int_eq(cudaDeviceGetPCIBusId(bus_id, sizeof bus_id, 1), cudaSuccess);
    snprintf(shards, sizeof shards, "SLURM_SHARD_MEM_PER_GPU=%s=4096M", bus_id);
    given_settings(shards);
    ck_assert_uint_eq(describe_device("gpu:0").total_bytes, 8 * GIB);
    ck_assert_uint_eq(describe_device("gpu:1").total_bytes, 2 * GIB);
}
END_TEST

/* Allocates the whole device, and returns its size. */
static size_t fill_device(const char *name)
{
    void *block;
    assert_ok(vram_device_push(device_named(name)));
    assert_ok(vram_free(malloc_block(1)));
    size_t total_bytes = describe_device(name).total_bytes;
    assert_ok(vram_malloc(&block, total_bytes));
    assert_ok(vram_free(block));
    assert_ok(vram_device_pop());
    return total_bytes;
}

START_TEST(a_reservation_of_the_whole_gpu_fits_beside_the_context)
{
    static const char *const cases[][2] = {
        {"VRAM_PARTITIONS=50%,50%", "VRAM_GROWTH="},
        {"VRAM_PARTITIONS=8G,8G", "VRAM_GROWTH="},
        {"VRAM_PARTITIONS=33.3%,33.3%,33.3%", "VRAM_VIRTUAL=on"},
        {"VRAM_PARTITIONS=90%,9%", "VRAM_GROWTH="},
        {"VRAM_FRACTION=1", "VRAM_GROWTH=off"},
        {"VRAM_LIMIT=16G", "VRAM_GROWTH=off"},
        {"VRAM_LIMIT=", "VRAM_GROWTH=off"},
    };
    capture_stderr();
    for (size_t i = 0; i < VRAM_COUNT(cases); i++) {
        given_settings("VRAM_PARTITIONS=", "VRAM_FRACTION=", "VRAM_LIMIT=", "VRAM_VIRTUAL=", cases[i][0], cases[i][1]);
        int device_count = 0;
        size_t sum_bytes = 0;
        assert_ok(vram_device_count(&device_count));
        for (char name[] = "gpu:0"; name[4] < '0' + device_count - 1; name[4]++)
            sum_bytes += fill_device(name);
        ck_assert_msg(sum_bytes > 16 * GIB / 100 * 93 && sum_bytes < 16 * GIB - 512 * MIB, "%s: %zu", cases[i][0],
                      sum_bytes);
        assert_ok(vram_shutdown());
    }
    ck_assert_str_eq(captured_stderr(), "");
}
END_TEST

START_TEST(a_reservation_that_fits_keeps_its_size)
{
    given_settings("VRAM_LIMIT=15.5G", "VRAM_GROWTH=off");
    ck_assert_uint_eq(fill_device("gpu:0"), 31 * GIB / 2);
}
END_TEST

START_TEST(growth_off_with_no_limit_reserves_what_other_processes_leave)
{
    given_settings("MOCK_OTHER_PROCESSES=0:77:10G:other", "VRAM_GROWTH=off");
    ck_assert_uint_eq(fill_device("gpu:0"), 5 * GIB);
}
END_TEST

START_TEST(partitions_of_a_gpu_in_use_shrink_with_a_message_and_a_smaller_reservation_fails)
{
    given_settings("MOCK_OTHER_PROCESSES=0:77:3G:display", "VRAM_PARTITIONS=75%,25%");
    capture_stderr();
    ck_assert(fill_device("gpu:1") == 3 * GIB && fill_device("gpu:0") == 9 * GIB);
    assert_contains(captured_stderr(), "fixed reservation is 12 GiB instead of 16 GiB");
    assert_ok(vram_shutdown());
    given_settings("VRAM_PARTITIONS=50%,40%");
    void *block;
    assert_fails(vram_malloc(&block, 1), VRAM_ERR_OUT_OF_MEMORY, "cause: outside");
}
END_TEST

int main(void)
{
    return RUN_TESTS("frameworks' settings", a_reservation_of_the_whole_gpu_fits_beside_the_context,
                     a_reservation_that_fits_keeps_its_size,
                     growth_off_with_no_limit_reserves_what_other_processes_leave,
                     partitions_of_a_gpu_in_use_shrink_with_a_message_and_a_smaller_reservation_fails,
                     a_thread_that_chose_no_device_uses_the_first_visible_gpu, a_uuid_selects_a_visible_gpu,
                     each_frameworks_spelling_finds_its_device, a_fraction_is_a_share_of_the_cgroups_device_memory);
}
