/* What the host can spare, from copies of the files that Linux has under /proc and /sys. */
#include "memory/cgroups.h"
#include "support/support.h"

#include <stdio.h>
#include <sys/stat.h>

static void write_file(const char *path, const char *text)
{
    char directory[256];
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        snprintf(directory, sizeof directory, "%.*s", (int)(slash - path), path);
        mkdir(directory, 0700);
    }
    FILE *file = fopen(path, "w");
    ck_assert_ptr_nonnull(file);
    fputs(text, file);
    fclose(file);
}

static void write_host_with_48_of_64_gib(const char *cgroups)
{
    write_file("proc/meminfo", "MemTotal:       67108864 kB\nMemFree:  1024 kB\nMemAvailable:   50331648 kB\n");
    write_file("proc/self/cgroup", cgroups);
}

static void assert_host_memory(size_t total_gib, size_t spare_gib)
{
    struct vram_host_capacity memory = vram_read_host_capacity(".");
    ck_assert_uint_eq(memory.total_bytes, total_gib * GIB);
    ck_assert_uint_eq(memory.spare_bytes, spare_gib * GIB);
}

START_TEST(with_no_limit_the_host_keeps_a_sixteenth)
{
    write_host_with_48_of_64_gib("0::/user.slice\n");
    write_file("sys/fs/cgroup/user.slice/memory.max", "max\n");
    assert_host_memory(64, 44);
}
END_TEST

START_TEST(a_jobs_limit_holds_for_its_tasks_and_file_cache_is_spare)
{
    write_host_with_48_of_64_gib("0::/job_7/step_0/task_3\n");
    write_file("sys/fs/cgroup/job_7/step_0/task_3/memory.max", "max\n");
    write_file("sys/fs/cgroup/job_7/memory.max", "17179869184\n");
    write_file("sys/fs/cgroup/job_7/memory.current", "10737418240\n");
    write_file("sys/fs/cgroup/job_7/memory.stat", "anon 5\ninactive_file 2147483648\nactive_file 1073741824\n");
    assert_host_memory(16, 8);
}
END_TEST

START_TEST(a_throttling_limit_counts_too_and_may_be_passed_already)
{
    write_host_with_48_of_64_gib("0::/\n");
    write_file("sys/fs/cgroup/memory.max", "max\n");
    write_file("sys/fs/cgroup/memory.high", "17179869184\n");
    write_file("sys/fs/cgroup/memory.current", "17179869185\n");
    assert_host_memory(16, 0);
}
END_TEST

START_TEST(a_version_1_container_sees_only_its_own_level)
{
    write_host_with_48_of_64_gib("5:cpu:/other\nnonsense\n4:blkio,memory:/docker/3f:2a\n0::/\n");
    write_file("sys/fs/cgroup/memory/memory.limit_in_bytes", "34359738368\n");
    write_file("sys/fs/cgroup/memory/memory.usage_in_bytes", "4294967296\n");
    write_file("sys/fs/cgroup/memory/memory.stat", "inactive_file 7\ntotal_inactive_file 1073741824\n");
    assert_host_memory(32, 27);
    write_file("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
    assert_host_memory(64, 44);
}
END_TEST

START_TEST(a_version_1_limit_above_the_visible_level_counts)
{
    write_host_with_48_of_64_gib("4:memory:/pod/container\n");
    write_file("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
    write_file("sys/fs/cgroup/memory/memory.stat", "cache 0\nhierarchical_memory_limit 17179869184\n");
    assert_host_memory(16, 15);
}
END_TEST

START_TEST(a_gpu_has_the_lowest_dmem_limit_of_its_own_region)
{
    write_host_with_48_of_64_gib("0::/job_7/step_0\n");
    write_file("sys/fs/cgroup/job_7/dmem.max", "nvidia/0000:3b:00/vidmem 4294967296\nnvidia/0000:5e:00/vidmem max\n");
    write_file("sys/fs/cgroup/job_7/step_0/dmem.max", "other 1\nnvidia/00000000:3b:00.0/vidmem 8589934592\n");
    ck_assert_uint_eq(vram_read_device_memory_limit(".", "0000:3B:00.0"), 4 * GIB);
    ck_assert_uint_eq(vram_read_device_memory_limit(".", "0000:5E:00.0"), SIZE_MAX);
    ck_assert_uint_eq(vram_read_device_memory_limit(".", "0001:3B:00.0"), SIZE_MAX);
    given_settings("SLURM_SHARD_MEM_PER_GPU=0000:3b:00.0=9000M,0000:5e:00=1024M,nonsense");
    ck_assert_uint_eq(vram_read_device_memory_limit(".", "0000:3B:00.0"), 4 * GIB);
    ck_assert_uint_eq(vram_read_device_memory_limit(".", "0000:5E:00.0"), GIB);
}
END_TEST

START_TEST(with_nothing_to_read_it_is_the_installed_memory)
{
    struct vram_host_capacity memory = vram_read_host_capacity(".");
    ck_assert(memory.spare_bytes > 0 && memory.spare_bytes < memory.total_bytes && memory.total_bytes < SIZE_MAX);
}
END_TEST

int main(void)
{
    return RUN_TESTS(
        "host memory", with_no_limit_the_host_keeps_a_sixteenth, a_version_1_limit_above_the_visible_level_counts,
        a_gpu_has_the_lowest_dmem_limit_of_its_own_region, a_jobs_limit_holds_for_its_tasks_and_file_cache_is_spare,
        a_throttling_limit_counts_too_and_may_be_passed_already, a_version_1_container_sees_only_its_own_level,
        with_nothing_to_read_it_is_the_installed_memory);
}
