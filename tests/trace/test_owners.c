/* Sites, stacks, modules and tags: each block gets its own, and they take bounded memory. */
#include "traced.h"

#include <alloca.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <inttypes.h>
#include <link.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static vram_pointer_info describe_block(const void *block)
{
    vram_pointer_info info;
    assert_ok(vram_pointer_describe(block, &info));
    return info;
}

static const char *get_plugin_path(bool second)
{
    const char *path = getenv(second ? "TWO" : "ONE");
    return path ? path : "the path that Meson gives";
}

static void *allocated_by_plugin(const char *path, bool with_file)
{
    void *plugin = dlopen(path, RTLD_NOW);
    ck_assert_msg(plugin, "%s", dlerror());
    void *(*allocate)(__typeof__(vram_malloc_at) *, bool);
    *(void **)&allocate = dlsym(plugin, "plugin_allocate");
    void *block = allocate(vram_malloc_at, with_file);
    ck_assert_int_eq(dlclose(plugin), 0);
    return block;
}

static void alternate_plugins(int level)
{
    given_log_at_level(level);
    for (int turn = 0; turn < 8; turn++) {
        const char *path = get_plugin_path(turn % 2);
        bool with_file = turn >= 4;
        const char *site = describe_block(allocated_by_plugin(path, with_file)).site;
        assert_contains(site, !with_file ? path : turn % 2 ? "two.c:7" : "one.c:7");
        if (level == 3)
            assert_contains(strstr(get_last_line(file_text(LOG)), "; Stack = "), path);
    }
}

START_TEST(a_plugin_never_gets_the_sites_of_a_closed_one)
{
    alternate_plugins(0);
}
END_TEST

START_TEST(stack_cache_is_invalidated_after_dlclose)
{
    alternate_plugins(3);
}
END_TEST

START_TEST(a_file_name_in_a_reused_buffer_is_read_each_time)
{
    given_log_at_level(0);
    char file[16];
    for (int i = 0; i < 12; i++) {
        void *block;
        snprintf(file, sizeof file, "model%d", i % 2 ? 1 : 10);
        assert_ok(vram_malloc_at(&block, 1, file, 3));
        ck_assert_str_eq(describe_block(block).site, format_text("%s:3", file));
    }
}
END_TEST

START_TEST(a_module_is_logged_before_it_is_named_and_again_when_rebuilt)
{
    given_log_at_level(2);
    char *path = strdup(format_text("%s/plugin.so", getcwd((char[4096]){0}, 4096)));
    for (int turn = 0; turn < 3; turn++) {
        unlink(path);
        ck_assert_int_eq(symlink(get_plugin_path(turn == 2), path), 0);
        allocated_by_plugin(path, false);
    }
    const char *log = file_text(LOG);
    const char *one = strstr(log, format_text("libvram module; Path = %s; BuildId = 0123456789abcdef01\n", path));
    const char *two = strstr(log, format_text("libvram module; Path = %s; BuildId = 0123456789abcdef02\n", path));
    ck_assert(one && one < strstr(log, "; Site = ") && two && count_of(two, "; Site = ") == 1);
    ck_assert_uint_eq(count_of(log, "libvram module"), 2);
    assert_ok(vram_dump("dump.log"));
    assert_contains(file_text("dump.log"), format_text("libvram module; Path = %s; BuildId = ", path));
    free(path);
}
END_TEST

/* ---- Stacks ---- */

enum { COMPARED_FRAMES = 12 };

static int record_load_bias(struct dl_phdr_info *program, size_t size, void *bias)
{
    (void)size;
    *(uintptr_t *)bias = program->dlpi_addr;
    return 1;
}

static char last_stack[70000];

static void record_stack(const char *line, void *context)
{
    (void)context;
    if (strstr(line, "; Stack = "))
        snprintf(last_stack, sizeof last_stack, "%s |", strstr(line, "; Stack = "));
}

/* The logged stack must have the frames that glibc finds in this program, in their places. */
static __attribute__((noinline)) void allocate_and_compare(void)
{
    void *block, *frames[COMPARED_FRAMES];
    assert_ok(vram_malloc(&block, 1));
    int depth = backtrace(frames, COMPARED_FRAMES);
    uintptr_t bias;
    dl_iterate_phdr(record_load_bias, &bias);
    int first = 0;
    while (frames[first] != __builtin_return_address(0))
        first++;
    const char *logged = strchr(last_stack, '|');
    for (int i = first; i < depth; i++) {
        uintptr_t offset = (uintptr_t)frames[i] - bias;
        logged = strstr(logged, "+0x");
        if (!logged || (offset < 64 * MIB && strtoull(++logged, NULL, 16) != offset))
            ck_abort_msg("frame %d should be at %#" PRIxPTR ": %s", i, offset, last_stack);
        logged++;
    }
    assert_ok(vram_free(block));
}

/* The path's digits choose each call, and the size of each frame. */
static __attribute__((noinline)) void descend(unsigned path)
{
    static volatile int calls;
    void *padding = alloca((size_t)16 * (1 + path / 2 % 2));
    __asm__ volatile("" : : "r"(padding) : "memory");
    if (path < 4) {
        allocate_and_compare();
    } else if (path % 2) {
        descend(path / 4);
        calls++;
    } else {
        calls--;
        descend(path / 4);
    }
    __asm__ volatile("" : : "r"(padding) : "memory");
}

static void descend_in_handler(int number)
{
    descend((unsigned)number);
}

START_TEST(cached_stack_equals_unwound_stack)
{
    given_log_at_level(3);
    given_settings("VRAM_TRACE_FILE=");
    assert_ok(vram_set_log_callback(record_stack, NULL));
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = descend_in_handler}, NULL);
    uint64_t seed = 5;
    for (int i = 0; i < 3000; i++) {
        descend((unsigned)(next_random(&seed) % 1024));
        if (i % 500 == 0)
            raise(SIGUSR1);
    }
}
END_TEST

/* ---- Tags ---- */

static size_t get_host_bytes(void)
{
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

static void use_new_tags(int from, int to)
{
    for (int i = from; i < to; i++) {
        void *pushed, *named;
        assert_ok(vram_tag_push(format_text("request %d", i)));
        assert_ok(vram_malloc(&pushed, 1));
        assert_ok(vram_tag_pop());
        assert_ok(vram_allocate(&named, &(vram_request){.bytes = 1, .tag = format_text("answer %d", i)}));
        assert_ok(vram_free(pushed));
        assert_ok(vram_free_async(named, NULL));
    }
}

static void new_tags_take_bounded_memory(int level)
{
    given_log_at_level(level);
    given_settings("VRAM_TRACE_MAX=1M");
    use_new_tags(0, 5000);
    size_t before = get_host_bytes();
    use_new_tags(5000, 25000);
    ck_assert_uint_le(get_host_bytes(), before + 64 * KIB);
}

START_TEST(a_new_tag_for_each_request_takes_bounded_memory)
{
    new_tags_take_bounded_memory(0);
}
END_TEST

START_TEST(new_tags_take_bounded_memory_in_rotating_log)
{
    new_tags_take_bounded_memory(2);
}
END_TEST

START_TEST(tag_lasts_with_its_block_and_permanently_once_described)
{
    given_log_at_level(0);
    use_new_tags(0, 5000);
    assert_ok(vram_tag_push("late"));
    void *block = allocate_block(1);
    assert_ok(vram_tag_pop());
    use_new_tags(5000, 5100);
    const char *tag = describe_block(block).tag;
    assert_ok(vram_free(block));
    use_new_tags(5100, 5200);
    ck_assert_str_eq(tag, "late");
}
END_TEST

int main(void)
{
    return RUN_TESTS("owners", a_plugin_never_gets_the_sites_of_a_closed_one, stack_cache_is_invalidated_after_dlclose,
                     a_file_name_in_a_reused_buffer_is_read_each_time,
                     a_module_is_logged_before_it_is_named_and_again_when_rebuilt, cached_stack_equals_unwound_stack,
                     a_new_tag_for_each_request_takes_bounded_memory, new_tags_take_bounded_memory_in_rotating_log,
                     tag_lasts_with_its_block_and_permanently_once_described);
}
