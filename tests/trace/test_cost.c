/* The work per traced call does not grow with the program. It is measured in calls of the C library, not in time. */
#include "traced.h"

#include <stdlib.h>
#include <unwind.h>

char *__real_realpath(const char *path, char *resolved_path);
char *__wrap_realpath(const char *path, char *resolved_path);
void *__real_calloc(size_t count, size_t bytes);
void *__wrap_calloc(size_t count, size_t bytes);
_Unwind_Reason_Code __real__Unwind_Backtrace(_Unwind_Trace_Fn visit, void *context);
_Unwind_Reason_Code __wrap__Unwind_Backtrace(_Unwind_Trace_Fn visit, void *context);

static size_t realpath_count, calloc_count, unwind_count;

char *__wrap_realpath(const char *path, char *resolved_path)
{
    realpath_count++;
    return __real_realpath(path, resolved_path);
}

void *__wrap_calloc(size_t count, size_t bytes)
{
    calloc_count++;
    return __real_calloc(count, bytes);
}

_Unwind_Reason_Code __wrap__Unwind_Backtrace(_Unwind_Trace_Fn visit, void *context)
{
    unwind_count++;
    return __real__Unwind_Backtrace(visit, context);
}

enum { STACK_DEPTH = 9, STACK_COUNT = 1 << STACK_DEPTH };

static volatile int side_effect; /* prevents tail calls, and the merging of the two branches */

/* Each value of `path` gives another stack, with the same stack pointer. */
static __attribute__((noinline)) void descend(unsigned path, int depth) // NOLINT(misc-no-recursion)
{
    if (depth == 0) {
        allocate_and_free(1);
    } else if (path & 1) {
        descend(path >> 1, depth - 1);
        side_effect += 1;
    } else {
        side_effect += 2;
        descend(path >> 1, depth - 1);
        side_effect += 3;
    }
    side_effect++;
}

START_TEST(each_stack_is_unwound_once_and_each_module_resolved_once)
{
    given_log_at_level(3);
    given_settings("VRAM_TRACE_FILE=/dev/null");
    for (volatile unsigned i = 0; i < 3 * STACK_COUNT; i++)
        descend(i % STACK_COUNT, STACK_DEPTH);
    ck_assert_uint_lt(realpath_count, 10);
#ifdef __x86_64__
    ck_assert_uint_eq(unwind_count, STACK_COUNT);
#endif
}
END_TEST

/* Each sum and each owner is one calloc. */
START_TEST(rotation_does_not_revisit_large_live_set)
{
    enum { LIVE_COUNT = 3000, PAIR_COUNT = 300 };
    given_log_at_level(2);
    given_settings("VRAM_TRACE_MAX=64K");
    void *block;
    for (int i = 0; i < LIVE_COUNT; i++)
        assert_ok(vram_allocate(&block, &(vram_request){.bytes = 1000, .tag = format_text("cell%d", i)}));
    calloc_count = 0;
    allocate_and_free(PAIR_COUNT);
    ck_assert_uint_lt(calloc_count, PAIR_COUNT);
    assert_contains(file_text(LOG), format_text("; Blocks = %d;", LIVE_COUNT));
}
END_TEST

int main(void)
{
    return RUN_TESTS("cost", each_stack_is_unwound_once_and_each_module_resolved_once,
                     rotation_does_not_revisit_large_live_set);
}
