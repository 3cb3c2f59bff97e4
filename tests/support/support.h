/* What every Check suite shares. Each test runs in a process and an empty directory of its own, with no settings. */
#pragma once

#include "vram.h"

#include <check.h>
#include <string.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

enum { EXIT_SKIPPED = 77 };

/* `return RUN_TESTS("name", first_test, second_test);` in main. */
#define RUN_TESTS(suite, ...) run_tests(suite, (const TTest *const[]){__VA_ARGS__, NULL})
int run_tests(const char *suite, const TTest *const *tests);

/* given_settings("VRAM_SIMULATE=12G", "VRAM_LIMIT=1G") */
#define given_settings(...) set_environment((const char *const[]){__VA_ARGS__, NULL})
void set_environment(const char *const *assignments);

/* Sends stderr to a file from here on. captured_stderr gives what arrived since the last call. */
void capture_stderr(void);
const char *captured_stderr(void);

/* The whole file, valid until the test ends. */
const char *file_text(const char *path);
size_t count_of(const char *text, const char *part);

/* The same numbers for the same seed, everywhere. */
uint64_t next_random(uint64_t *state);

#define assert_ok(call) \
    do { \
        vram_status status_ = (call); \
        if (status_ != VRAM_OK) \
            ck_abort_msg("%s gave %d: %s", #call, status_, vram_last_error()); \
    } while (0)

static inline vram_device *device_named(const char *name)
{
    vram_device *device = NULL;
    assert_ok(vram_device_find(name, &device));
    return device;
}

#define assert_contains(text, part) check_contains(text, part, __FILE__, __LINE__)
void check_contains(const char *text, const char *part, const char *file, int line);

/* The call fails with that status, and its sentence has that part. */
#define assert_fails(call, status, part) \
    do { \
        ck_assert_int_eq(call, status); \
        assert_contains(vram_last_error(), part); \
    } while (0)
