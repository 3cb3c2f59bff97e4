#include "traced.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { TEXT_MAX = 70000 };

void given_log_at_level(int level)
{
    given_settings("VRAM_SIMULATE=2048M", "VRAM_TRACE_FILE=" LOG);
    capture_stderr();
    assert_ok(vram_set_trace_level(level));
}

void *allocate_block(size_t bytes)
{
    void *block;
    assert_ok(vram_malloc(&block, bytes));
    return block;
}

void allocate_and_free(size_t pairs)
{
    while (pairs--)
        assert_ok(vram_free(allocate_block(1000)));
}

void flush_log(void)
{
    void *block;
    ck_assert_int_eq(vram_allocate(&block, &(vram_request){.bytes = 3 * GIB, .flags = VRAM_QUIET}),
                     VRAM_ERR_OUT_OF_MEMORY);
}

const char *find_line(const char *text, const char *part)
{
    static char line[TEXT_MAX];
    assert_contains(text, part);
    const char *start = strstr(text, part);
    while (start > text && start[-1] != '\n')
        start--;
    snprintf(line, sizeof line, "%.*s", (int)strcspn(start, "\n"), start);
    return line;
}

const char *get_last_line(const char *text)
{
    size_t length = strlen(text);
    ck_assert(length > 0 && text[length - 1] == '\n');
    const char *newline = memrchr(text, '\n', length - 1);
    return find_line(newline ? newline + 1 : text, "");
}

const char *format_text(const char *format, ...)
{
    static char text[TEXT_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return text;
}

size_t get_file_size(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 ? (size_t)status.st_size : 0;
}

bool file_exists(const char *path)
{
    return access(path, F_OK) == 0;
}

void write_file(const char *path, const char *text)
{
    FILE *file = fopen(path, "w");
    ck_assert(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

pid_t run_in_child(void (*function)(void))
{
    pid_t child = fork();
    if (child == 0) {
        function();
        exit(EXIT_SUCCESS);
    }
    int status = -1;
    ck_assert(waitpid(child, &status, 0) == child);
    ck_assert_int_eq(status, 0);
    return child;
}

int find_descriptor(const char *path)
{
    struct stat log;
    struct stat opened;
    ck_assert_int_eq(stat(path, &log), 0);
    for (int fd = 0; fd < 100; fd++) {
        if (fstat(fd, &opened) == 0 && opened.st_ino == log.st_ino && opened.st_dev == log.st_dev)
            return fd;
    }
    return -1;
}
