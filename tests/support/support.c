#include "support.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static char scratch[] = "/tmp/vram-test-XXXXXX";

static void clear_settings(void)
{
    unsetenv("CUDA_VISIBLE_DEVICES");
    for (char **entry = environ; *entry;) {
        if (strncmp(*entry, "VRAM_", 5) != 0 || strncmp(*entry, "VRAM_TEST_", 10) == 0) {
            entry++;
            continue;
        }
        char *name = strndup(*entry, strcspn(*entry, "="));
        unsetenv(name);
        free(name);
        entry = environ;
    }
}

static void enter_test_directory(void)
{
    char directory[sizeof scratch + 8];
    snprintf(directory, sizeof directory, "%s/XXXXXX", scratch);
    ck_assert(mkdtemp(directory) && chdir(directory) == 0);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *position)
{
    (void)status, (void)type, (void)position;
    return remove(path);
}

int run_tests(const char *suite, const TTest *const *tests)
{
    clear_settings();
    if (!mkdtemp(scratch))
        return EXIT_FAILURE;
    Suite *all = suite_create(suite);
    for (; *tests; tests++) {
        TCase *alone = tcase_create((*tests)->name); /* so that CK_RUN_CASE picks one test */
        tcase_add_checked_fixture(alone, enter_test_directory, NULL);
        tcase_add_test(alone, *tests);
        suite_add_tcase(all, alone);
    }
    SRunner *runner = srunner_create(all);
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    nftw(scratch, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

void set_environment(const char *const *assignments)
{
    for (; *assignments; assignments++) {
        char *name = strndup(*assignments, strcspn(*assignments, "="));
        setenv(name, *assignments + strlen(name) + 1, 1);
        free(name);
    }
}

static size_t stderr_seen;

void capture_stderr(void)
{
    int fd = open("stderr.txt", O_WRONLY | O_CREAT | O_TRUNC | O_APPEND, 0600);
    ck_assert(fd >= 0 && dup2(fd, STDERR_FILENO) >= 0);
    close(fd);
    stderr_seen = 0;
}

const char *captured_stderr(void)
{
    const char *fresh = file_text("stderr.txt") + stderr_seen;
    stderr_seen += strlen(fresh);
    return fresh;
}

const char *file_text(const char *path)
{
    static struct kept {
        struct kept *next;
        char text[];
    } * all; /* reachable, for the leak checker */

    FILE *file = fopen(path, "rb");
    struct stat status = {0};
    ck_assert_msg(file && fstat(fileno(file), &status) == 0, "cannot read %s", path);
    struct kept *copy = calloc(1, sizeof *copy + (size_t)status.st_size + 1);
    ck_assert_ptr_nonnull(copy);
    copy->text[fread(copy->text, 1, (size_t)status.st_size, file)] = '\0';
    fclose(file);
    copy->next = all;
    all = copy;
    return copy->text;
}

size_t count_of(const char *text, const char *part)
{
    size_t count = 0;
    for (; (text = strstr(text, part)); text += strlen(part))
        count++;
    return count;
}

uint64_t next_random(uint64_t *state)
{
    *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    uint64_t mixed = (*state ^ *state >> 32) * UINT64_C(0x9E3779B97F4A7C15);
    return mixed ^ mixed >> 29;
}

void check_contains(const char *text, const char *part, const char *file, int line)
{
    ck_assert_msg(strstr(text, part), "%s:%d: \"%s\" is not in:\n%.3000s", file, line, part, text);
}
