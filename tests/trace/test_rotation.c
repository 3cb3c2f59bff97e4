/* VRAM_TRACE_MAX: the disk stays within it, and each part alone knows all that is live. */
#include "base/hash.h"
#include "traced.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static size_t get_disk_bytes(void)
{
    return get_file_size(LOG) + get_file_size(LOG ".1") + get_file_size(LOG ".buf") + get_file_size(LOG ".next");
}

static size_t parse_field(const char *line, const char *key, int base, size_t if_absent)
{
    const char *found = strstr(line, key);
    return found ? strtoull(found + strlen(key), NULL, base) : if_absent;
}

struct listed {
    size_t address;
    size_t bytes;
    size_t blocks;
    UT_hash_handle hh;
};

/* Reads LOG alone, by the rules of docs/log-format.md, and compares what it leaves live with the pool. */
static void assert_current_part_matches_pool(void)
{
    flush_log();
    static struct listed storage[4096];
    size_t used = 0;
    struct listed *live = NULL;
    char *text = strdup(file_text(LOG));
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        size_t address = parse_field(line, "DeviceData = ", 16, 0);
        if (!address)
            continue;
        struct listed now = {address, parse_field(line, "; Bytes = ", 10, parse_field(line, "; Cols = ", 10, 0)),
                             .blocks = parse_field(line, "; Blocks = ", 10, 1)};
        struct listed *before;
        HASH_FIND(hh, live, &address, sizeof address, before);
        bool freed = *line == 'F';
        if (freed ? !before || before->bytes != now.bytes || before->blocks != 1 : before && *line == 'A')
            ck_abort_msg("this does not follow from the lines before it: %s", line);
        if (before)
            HASH_DEL(live, before);
        if (!freed) {
            struct listed *entry = &storage[used++];
            *entry = now;
            HASH_ADD(hh, live, address, sizeof address, entry);
        }
    }
    free(text);
    vram_stats stats;
    assert_ok(vram_device_stats(NULL, &stats));
    for (const struct listed *entry = live; entry; entry = entry->hh.next) {
        stats.live_bytes -= entry->bytes;
        stats.live_blocks -= entry->blocks;
    }
    HASH_CLEAR(hh, live);
    ck_assert_uint_eq(stats.live_bytes, 0);
    ck_assert_uint_eq(stats.live_blocks, 0);
}

/* Frees and allocates at random among so many blocks, each with one of so many tags. */
static void run_random_calls(size_t max_bytes, size_t slots, size_t tags)
{
    given_settings(format_text("VRAM_TRACE_MAX=%zuB", max_bytes));
    static void *blocks[1000];
    uint64_t seed = slots;
    for (size_t step = 1; step <= 3000; step++) {
        void **slot = &blocks[next_random(&seed) % slots];
        assert_ok(vram_free(*slot));
        vram_request request = {.bytes = 1 + next_random(&seed) % 100000, .tag = format_text("t%zu", step % tags)};
        assert_ok(vram_allocate_at(slot, &request, sizeof request, step % 2 ? "odd.c" : "even.c", 1));
        if (get_disk_bytes() > max_bytes)
            ck_abort_msg("%zu bytes on disk at step %zu", get_disk_bytes(), step);
        if (step % 97 == 0)
            assert_current_part_matches_pool();
    }
    ck_assert_str_eq(captured_stderr(), "");
}

START_TEST(each_part_starts_with_devices_and_live_blocks)
{
    given_log_at_level(2);
    run_random_calls(64 * KIB, 20, 3);
    const char *newer = file_text(LOG);
    const char *older = file_text(LOG ".1");
    ck_assert_uint_eq(parse_field(newer, "; Part = ", 10, 0), parse_field(older, "; Part = ", 10, 0) + 1);
    ck_assert_uint_eq(parse_field(newer, "; Run = ", 16, 0), parse_field(older, "; Run = ", 16, 1));
    assert_contains(newer, "\nlibvram device; DeviceId = 0;");
    assert_contains(newer, "\nlibvram region; DeviceId = 0;");
    assert_contains(find_line(newer, "Live "), ".c:1");
    ck_assert_uint_eq(count_of(newer, "Summed"), 0);
}
END_TEST

START_TEST(list_too_long_for_a_part_is_summed_by_owner)
{
    given_log_at_level(1);
    run_random_calls(32 * KIB, 1000, 3);
    const char *newer = file_text(LOG);
    assert_contains(newer, "; Summed = 1;");
    for (int owner = 0; owner < 6; owner++)
        assert_contains(newer, format_text("; Tag = t%d; Site = %s.c:1\n", owner % 3, owner % 2 ? "odd" : "even"));
}
END_TEST

static const char *get_live_list(void)
{
    const char *list = strstr(file_text(LOG), "\nLive ");
    return list ? list : "";
}

static void allocate_until_rotation(void)
{
    size_t part = parse_field(file_text(LOG), "; Part = ", 10, 0);
    while (parse_field(file_text(LOG), "; Part = ", 10, 0) == part)
        allocate_and_free(1);
}

START_TEST(part_after_summed_part_is_marked_summed)
{
    given_log_at_level(1);
    given_settings("VRAM_TRACE_MAX=64K");
    void *blocks[200];
    for (int i = 0; i < 200; i++)
        blocks[i] = allocate_block(100);
    allocate_until_rotation();
    assert_contains(get_live_list(), "; Blocks = 20");
    for (int i = 0; i < 200 && count_of(get_live_list(), "; Blocks = "); i++)
        assert_ok(vram_free(blocks[i]));
    assert_contains(file_text(LOG), "; Summed = 1;");
    ck_assert_uint_eq(count_of(get_live_list(), "; Blocks = "), 0);
    allocate_until_rotation();
    ck_assert_uint_eq(count_of(file_text(LOG), "Summed"), 0);
}
END_TEST

START_TEST(too_many_tags_for_a_part_are_summed_by_site)
{
    given_log_at_level(3);
    run_random_calls(16 * KIB, 300, 1000);
    ck_assert_uint_eq(count_of(find_line(get_live_list(), "; Blocks = "), "; Tag = "), 0);
    assert_contains(find_line(get_live_list(), "; Blocks = "), ".c:1");
}
END_TEST

START_TEST(blocks_freed_at_level_0_are_not_listed)
{
    given_log_at_level(2);
    given_settings("VRAM_TRACE_MAX=16K");
    void *gone = allocate_block(MIB);
    assert_ok(vram_set_trace_level(0));
    for (int i = 0; i < 200; i++)
        allocate_block(100);
    assert_ok(vram_free(gone));
    assert_ok(vram_set_trace_level(2));
    allocate_and_free(50);
    assert_current_part_matches_pool();
    ck_assert_uint_le(get_disk_bytes(), 16 * KIB);
}
END_TEST

START_TEST(each_part_has_run_peak_and_its_owners)
{
    enum { SLOTS = 40, TAGS = 3 };
    given_log_at_level(1);
    given_settings("VRAM_TRACE_MAX=64K");
    void *blocks[SLOTS] = {0};
    size_t sizes[SLOTS] = {0}, held[TAGS] = {0}, at_peak[TAGS] = {0}, live = 0, peak = 0;
    uint64_t seed = 3;
    for (int step = 0; step < 3000; step++) {
        size_t slot = next_random(&seed) % SLOTS, bytes = 1 + next_random(&seed) % (step < 2000 ? MIB : KIB);
        assert_ok(vram_free(blocks[slot]));
        vram_request request = {.bytes = bytes, .tag = format_text("t%zu", slot % TAGS)};
        assert_ok(vram_allocate_at(&blocks[slot], &request, sizeof request, "a.c", 1));
        live += bytes - sizes[slot];
        held[slot % TAGS] += bytes - sizes[slot];
        sizes[slot] = bytes;
        if (live > peak)
            memcpy(at_peak, held, sizeof held);
        peak = live > peak ? live : peak;
    }
    void *block;
    ck_assert_int_eq(vram_malloc(&block, 3 * GIB), VRAM_ERR_OUT_OF_MEMORY);
    flush_log();
    allocate_until_rotation();

    const char *log = file_text(LOG);
    assert_contains(find_line(log, format_text("libvram peak; DeviceId = 0; Bytes = %zu; Blocks = 40; ", peak)),
                    "; Failures = 1; ");
    for (int tag = 0; tag < TAGS; tag++)
        assert_contains(
            log, format_text("libvram peak_owner; DeviceId = 0; Bytes = %zu; Blocks = %d; Tag = t%d; Site = a.c:1\n",
                             at_peak[tag], tag ? 13 : 14, tag));
    ck_assert(count_of(log, "peak_owner") == TAGS && !strstr(log, "Gap = "));

    assert_ok(vram_set_trace_level(0));
    assert_ok(vram_set_trace_level(1));
    allocate_until_rotation();
    assert_contains(file_text(LOG), "; Gap = 1; ");
    assert_contains(file_text(LOG), format_text("libvram peak; DeviceId = 0; Bytes = %zu; ", peak));
}
END_TEST

START_TEST(many_shutdowns_stay_within_the_maximum)
{
    given_log_at_level(2);
    given_settings("VRAM_TRACE_MAX=16K");
    for (size_t i = 0; i < 50; i++) {
        allocate_and_free(1 + i % 7);
        ck_assert_uint_le(get_disk_bytes(), 16 * KIB);
        assert_ok(vram_shutdown());
        const char *log = file_text(LOG);
        const char *latest = log;
        while (strstr(latest + 1, "libvram log; "))
            latest = strstr(latest + 1, "libvram log; ");
        ck_assert_uint_eq(parse_field(get_last_line(log), "; Lines = ", 10, 0), count_of(latest, "\n") - 2);
    }
    ck_assert_uint_gt(parse_field(file_text(LOG), "; Part = ", 10, 0), 10);
}
END_TEST

START_TEST(a_rotation_that_cannot_be_made_stops_the_log_with_one_warning)
{
    given_log_at_level(1);
    given_settings("VRAM_TRACE_MAX=16K");
    ck_assert_int_eq(mkdir(LOG ".next", 0700), 0);
    ck_assert_int_eq(mkdir(format_text(LOG ".%d.next", getpid()), 0700), 0);
    allocate_and_free(300);
    ck_assert_uint_eq(count_of(captured_stderr(), "Cannot rotate the log"), 1);
    ck_assert_uint_le(get_file_size(LOG), 8 * KIB);
}
END_TEST

START_TEST(a_log_behind_a_symbolic_link_rotates_where_it_really_is)
{
    given_log_at_level(1);
    given_settings("VRAM_TRACE_MAX=16K");
    ck_assert(mkdir("scratch", 0700) == 0 && symlink("scratch/real.log", LOG) == 0);
    allocate_and_free(300);
    ck_assert(file_exists("scratch/real.log.1") && !file_exists(LOG ".1"));
    ck_assert_str_eq(file_text(LOG), file_text("scratch/real.log"));
}
END_TEST

static void *allocate_with_tag(void *tag)
{
    assert_ok(vram_tag_push(tag));
    allocate_block(12345);
    for (int i = 0; i < 100; i++) {
        allocate_and_free(10);
        assert_ok(vram_mark(tag));
    }
    assert_ok(vram_tag_pop());
    return NULL;
}

START_TEST(allocation_lines_stay_adjacent_while_level_changes)
{
    given_log_at_level(2);
    given_settings("VRAM_TRACE_MAX=256K");
    static char tags[][2] = {"a", "b", "c", "d"};
    pthread_t threads[sizeof tags / sizeof *tags];
    for (size_t i = 0; i < sizeof tags / sizeof *tags; i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, allocate_with_tag, tags[i]), 0);
    for (int i = 0; i < 30; i++)
        assert_ok(vram_set_trace_level(1 + i % 3));
    for (size_t i = 0; i < sizeof tags / sizeof *tags; i++)
        pthread_join(threads[i], NULL);
    assert_current_part_matches_pool();
    const char *older = file_text(LOG ".1");
    ck_assert_uint_eq(count_of(older, "\nAllocating"), count_of(older, " MB\nAllocated"));
}
END_TEST

int main(void)
{
    return RUN_TESTS(
        "rotation", each_part_starts_with_devices_and_live_blocks, list_too_long_for_a_part_is_summed_by_owner,
        too_many_tags_for_a_part_are_summed_by_site, part_after_summed_part_is_marked_summed,
        blocks_freed_at_level_0_are_not_listed, many_shutdowns_stay_within_the_maximum,
        each_part_has_run_peak_and_its_owners, a_rotation_that_cannot_be_made_stops_the_log_with_one_warning,
        a_log_behind_a_symbolic_link_rotates_where_it_really_is, allocation_lines_stay_adjacent_while_level_changes);
}
