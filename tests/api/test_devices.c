/* Discovery, visibility, names and placement, on simulated GPUs. */
#include "support/pool.h"

#include <pthread.h>
#include <stdio.h>

static vram_device_info info_of(vram_device *device)
{
    vram_device_info info;
    assert_ok(vram_device_describe(device, &info));
    return info;
}

/* "gpu:0@1 cpu:0@-1": each device with its CUDA ordinal. */
static const char *listing(void)
{
    static char text[256];
    int count = 0;
    int length = 0;
    assert_ok(vram_device_count(&count));
    for (int i = 0; i < count; i++) {
        vram_device *device = NULL;
        assert_ok(vram_device_get(i, &device));
        vram_device_info info = info_of(device);
        length += sprintf(text + length, "%s%s%s@%d", i ? " " : "", info.name, info.partition, info.cuda_ordinal);
    }
    return text;
}

/* "2 0": the card behind each CUDA ordinal. */
static const char *gpus_with(const char *setting)
{
    static char text[64];
    int count = 0;
    int length = 0;
    given_settings(setting);
    assert_ok(vram_gpu_count(&count));
    text[0] = '\0';
    for (int ordinal = 0; ordinal < count; ordinal++) {
        vram_gpu_info gpu;
        assert_ok(vram_gpu_describe(ordinal, &gpu));
        length += sprintf(text + length, "%s%d", ordinal ? " " : "", gpu.card);
    }
    return text;
}

START_TEST(simulated_gpus_obey_cuda_visible_devices)
{
    given_settings("VRAM_SIMULATE=4x12189M");
    ck_assert_str_eq(gpus_with("CUDA_VISIBLE_DEVICES=3,0"), "3 0");
    ck_assert_str_eq(gpus_with("CUDA_VISIBLE_DEVICES=0,2,-1,1"), "0 2");
    ck_assert_str_eq(gpus_with("CUDA_VISIBLE_DEVICES=1gpu2,7,0"), "1");
    ck_assert_str_eq(gpus_with("CUDA_VISIBLE_DEVICES=GPU-51000002,GPU-51"), "2");
    ck_assert_str_eq(gpus_with("CUDA_VISIBLE_DEVICES=1,1"), "");
    ck_assert_str_eq(gpus_with("CUDA_VISIBLE_DEVICES="), "");
    ck_assert(!vram_gpu_available());
    assert_contains(vram_last_error(), "CUDA_VISIBLE_DEVICES=\"\"");
    ck_assert_str_eq(gpus_with("CUDA_VISIBLE_DEVICES=1,2"), "1 2");
    ck_assert(vram_gpu_available());
    ck_assert_str_eq(listing(), "gpu:0@0 gpu:1@1 cpu:0@-1");
    ck_assert_uint_eq(info_of(NULL).total_bytes, 12189 * MIB);
}
END_TEST

START_TEST(devices_are_numbered_gpu_by_gpu_after_both_filters)
{
    given_settings("VRAM_SIMULATE=4x8G", "CUDA_VISIBLE_DEVICES=3,2,1", "VRAM_VISIBLE_GPUS=2,0,1",
                   "VRAM_PARTITIONS=;flow=1G,chem=2G");
    ck_assert_str_eq(listing(), "gpu:0@2 gpu:1flow@0 gpu:2chem@0 gpu:3@1 cpu:0@-1");
    ck_assert_str_eq(info_of(NULL).name, "gpu:1");
    ck_assert_str_eq(info_of(device_named("chem")).name, "gpu:2");
    ck_assert_str_eq(info_of(device_named("cuda:1")).name, "gpu:3");
    block_of(1);
    vram_gpu_info gpu;
    assert_ok(vram_gpu_describe(0, &gpu));
    ck_assert(gpu.id == 1 && gpu.card == 3 && gpu.free_bytes == 5 * GIB);
    assert_fails(vram_gpu_describe(3, &gpu), VRAM_ERR_NO_DEVICE, "from 0 to 2");
}
END_TEST

START_TEST(every_spelling_names_the_same_device)
{
    given_settings("VRAM_SIMULATE=2x1G");
    const char *names[] = {"/gpu:1", "/GPU:1", "/device:GPU:1", "/job:localhost/replica:0/task:0/device:GPU:1",
                           "gpu(1)", "GPU[1]", "cuda:1"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        ck_assert_msg(device_named(names[i]) == device_named("gpu:1"), "%s", names[i]);
    ck_assert_int_eq(info_of(device_named("cpu(0)")).id, -1);
}
END_TEST

START_TEST(a_bad_name_lists_what_is_valid)
{
    given_settings("VRAM_SIMULATE=2x8G", "VRAM_PARTITIONS=;far=1G");
    vram_device *device = NULL;
    const char *malformed[] = {"", "gpu:", "gpu:-1", "gpu(1]", "gpu:1x", "gpu:99999999999", "tpu:0"};
    for (size_t i = 0; i < sizeof malformed / sizeof *malformed; i++)
        assert_fails(vram_device_find(malformed[i], &device), VRAM_ERR_INVALID_ARGUMENT,
                     "Use a form such as gpu, gpu:1");
    assert_fails(vram_device_find("gpu:2", &device), VRAM_ERR_NO_DEVICE, "gpu:0, gpu:1 (far) and cpu:0");
    assert_fails(vram_device_find("cpu:1", &device), VRAM_ERR_NO_DEVICE, "cpu:0");
    assert_fails(vram_device_find("far", &device), VRAM_ERR_NO_DEVICE, "current GPU");
    assert_fails(vram_device_get(3, &device), VRAM_ERR_NO_DEVICE, "from 0 to 2");
    ck_assert_ptr_null(device);
}
END_TEST

START_TEST(the_default_device_is_the_first_visible_gpu_if_gpu_0_is_hidden)
{
    given_settings("VRAM_SIMULATE=3x1G", "VRAM_VISIBLE_GPUS=1,2");
    vram_device *device = NULL;
    assert_ok(vram_device_current(&device));
    ck_assert_ptr_eq(device, device_named("cuda:1"));
    block_of(1);
}
END_TEST

static void *current_device(void *out)
{
    assert_ok(vram_device_current(out));
    return NULL;
}

START_TEST(a_push_is_for_one_thread_and_until_the_pop)
{
    given_settings("VRAM_SIMULATE=2x1G");
    assert_ok(vram_device_push(device_named("gpu:1")));
    assert_ok(vram_device_push(device_named("cpu:0")));
    void *on_cpu = block_of(1);
    pthread_t thread;
    vram_device *theirs = NULL;
    ck_assert(pthread_create(&thread, NULL, current_device, &theirs) == 0 && pthread_join(thread, NULL) == 0);
    ck_assert_ptr_eq(theirs, device_named("gpu:0"));
    assert_ok(vram_device_pop());
    ck_assert_str_eq(info_of(NULL).name, "gpu:1");
    assert_ok(vram_device_pop());
    assert_fails(vram_device_pop(), VRAM_ERR_INVALID_ARGUMENT, "must follow a vram_device_push");
    assert_ok(vram_free(on_cpu));
    ck_assert_uint_eq(stats_of(device_named("cpu:0")).frees, 1);
}
END_TEST

START_TEST(shutdown_ends_handles_and_pushes)
{
    given_settings("VRAM_SIMULATE=2x1G");
    vram_device *old = device_named("gpu:1");
    assert_ok(vram_device_push(old));
    assert_ok(vram_shutdown());
    assert_fails(vram_device_push(old), VRAM_ERR_INVALID_ARGUMENT, "end at vram_shutdown");
    ck_assert_str_eq(info_of(NULL).name, "gpu:0");
}
END_TEST

START_TEST(soft_placement_falls_back_and_warns_once)
{
    given_settings("VRAM_SIMULATE=1G", "VRAM_SOFT_PLACEMENT=on");
    capture_stderr();
    ck_assert_str_eq(info_of(device_named("gpu:5")).name, "gpu:0");
    assert_ok(vram_shutdown());
    assert_contains(captured_stderr(), "so gpu:0 is used instead");

    given_settings("CUDA_VISIBLE_DEVICES=");
    block_of(1);
    block_of(1);
    ck_assert_uint_eq(stats_of(device_named("gpu:0")).live_blocks, 2);
    ck_assert_str_eq(info_of(device_named("flow")).name, "cpu:0");
    ck_assert_uint_eq(count_of(captured_stderr(), "so cpu:0 is used instead"), 1);
}
END_TEST

START_TEST(with_no_gpu_the_cause_is_named_and_the_cpu_still_works)
{
    given_settings("CUDA_VISIBLE_DEVICES=");
    void *block = NULL;
    assert_fails(vram_malloc(&block, 1), VRAM_ERR_NO_DEVICE, "VRAM_SIMULATE=on");
    ck_assert_str_eq(listing(), "cpu:0@-1");
    assert_ok(vram_allocate(&block, &(vram_request){.bytes = 1, .device = device_named("cpu:0")}));
}
END_TEST

START_TEST(the_placement_log_gives_the_map_and_each_site_once)
{
    given_settings("VRAM_SIMULATE=8G", "VRAM_PARTITIONS=a=1G,b=2G");
    capture_stderr();
    assert_ok(vram_device_push(device_named("b")));
    assert_ok(vram_set_log_placement(true));
    assert_contains(captured_stderr(), "gpu:1 (b) -> 2 GiB of Simulated GPU, CUDA device 0");
    void *block = NULL;
    for (int i = 0; i < 3; i++)
        assert_ok(vram_malloc_at(&block, 24, "a.c", 5));
    ck_assert_str_eq(captured_stderr(), "vram: a.c:5: 24 B placed on gpu:1 (b)\n");
}
END_TEST

int main(void)
{
    return RUN_TESTS("devices", simulated_gpus_obey_cuda_visible_devices,
                     devices_are_numbered_gpu_by_gpu_after_both_filters, every_spelling_names_the_same_device,
                     a_bad_name_lists_what_is_valid, the_default_device_is_the_first_visible_gpu_if_gpu_0_is_hidden,
                     a_push_is_for_one_thread_and_until_the_pop, shutdown_ends_handles_and_pushes,
                     soft_placement_falls_back_and_warns_once, with_no_gpu_the_cause_is_named_and_the_cpu_still_works,
                     the_placement_log_gives_the_map_and_each_site_once);
}
