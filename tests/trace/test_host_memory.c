/* The log, the dump and the sums by owner survive any failing malloc. */
#include "diagnosis/report.h"
#include "traced.h"

#include <stdlib.h>
#include <unistd.h>

void *__real_malloc(size_t bytes);
void *__real_calloc(size_t count, size_t bytes);
void *__wrap_malloc(size_t bytes);
void *__wrap_calloc(size_t count, size_t bytes);

static size_t calls;
static size_t first_failing = SIZE_MAX;
static size_t last_failing;

static bool should_fail(void)
{
    calls++;
    return calls >= first_failing && calls <= last_failing;
}

void *__wrap_malloc(size_t bytes)
{
    return should_fail() ? NULL : __real_malloc(bytes);
}

void *__wrap_calloc(size_t count, size_t bytes)
{
    return should_fail() ? NULL : __real_calloc(count, bytes);
}

static void expect_success_or_no_memory(vram_status status)
{
    if (status != VRAM_OK && status != VRAM_ERR_OUT_OF_MEMORY)
        abort();
}

static void sum_by_owner(void)
{
    struct vram_owners owners = {0};
    vram_owners_add(&owners, &(struct vram_allocation){.bytes = KIB});
    if (owners.bytes != KIB)
        abort();
    vram_owners_clear(&owners);
}

/* Enough to rotate with sums, from a new site and tag. It says nothing to Check, which would need memory to listen. */
static void use_every_part(int line)
{
    enum { BLOCKS = 24 };
    void *blocks[BLOCKS];
    vram_request request = {.bytes = KIB, .tag = format_text("tag %d", line)};
    for (int i = 0; i < BLOCKS; i++)
        expect_success_or_no_memory(vram_allocate_at(&blocks[i], &request, sizeof request, "caller.c", line));
    expect_success_or_no_memory(vram_dump("dump.log"));
    sum_by_owner();
    for (int i = 0; i < BLOCKS; i++) {
        if (vram_free(blocks[i]) != VRAM_OK)
            abort();
    }
}

static void fail_each_call_in_turn(bool is_persistent)
{
    given_log_at_level(3);
    given_settings("VRAM_TRACE_MAX=16K");
    bool reached = true;
    for (size_t nth = 1; reached; nth++) {
        calls = 0;
        first_failing = nth;
        last_failing = is_persistent ? SIZE_MAX : nth;
        use_every_part((int)nth);
        first_failing = SIZE_MAX;
        reached = calls >= nth;

        assert_ok(vram_shutdown());
        allocate_and_free(1);
        flush_log();
        assert_contains(get_last_line(file_text(LOG)), "Failed");
        assert_ok(vram_shutdown());
        unlink(LOG);
    }
    const char *printed = captured_stderr();
    assert_contains(printed, "the log will miss some live blocks");
    assert_contains(printed, "Cannot rotate the log");
}

START_TEST(one_failing_malloc_never_breaks_a_call_or_the_next_log)
{
    fail_each_call_in_turn(false);
}
END_TEST

START_TEST(persistent_malloc_failure_never_breaks_a_call_or_the_next_log)
{
    fail_each_call_in_turn(true);
}
END_TEST

int main(void)
{
    return RUN_TESTS("host memory", one_failing_malloc_never_breaks_a_call_or_the_next_log,
                     persistent_malloc_failure_never_breaks_a_call_or_the_next_log);
}
