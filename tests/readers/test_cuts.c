/* A log that is cut at any byte gives only true events, and says so if it loses more than whole lines. */
#include "readers/read.h"
#include "support/support.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MAX_EVENTS = 64 };

struct result {
    struct event events[MAX_EVENTS];
    bool inferred[MAX_EVENTS];
    size_t count;
    bool warned;
    bool claims_clean_end;
};

static void store_event(void *context, const struct event *event)
{
    struct result *result = context;
    if (event->kind == EVENT_DEVICE)
        return;
    if (result->count == MAX_EVENTS)
        abort();
    result->inferred[result->count] = event->failure && event->failure->inferred;
    result->events[result->count++] = *event;
}

static void read_part(const char *text, size_t length, struct result *result)
{
    int file = memfd_create("log", 0);
    if (file < 0 || write(file, text, length) != (ssize_t)length)
        abort();
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    *result = (struct result){0};
    struct reading reading = {.sink = {store_event, result}};
    result->warned = !read_logs(&reading, (char *[]){path}, 1) || reading.notes.count > 0;
    result->claims_clean_end =
        reading.process_count && reading.processes[0]->expects_trailer && reading.processes[0]->complete;
    reading_clear(&reading);
    close(file);
}

static bool is_same_or_unknown(uint64_t number, uint64_t expected)
{
    return number == expected || number == UNKNOWN;
}

static bool matches_event(const struct event *event, const struct event *expected)
{
    return event->kind == expected->kind && event->address == expected->address && event->device == expected->device &&
           (event->bytes == expected->bytes || (event->kind == EVENT_FREE && event->bytes == UNKNOWN)) &&
           is_same_or_unknown(event->rows, expected->rows) && is_same_or_unknown(event->cols, expected->cols) &&
           is_same_or_unknown(event->time_us, expected->time_us) &&
           is_same_or_unknown(event->thread, expected->thread) &&
           is_same_or_unknown(event->reserved_bytes, expected->reserved_bytes) &&
           (!event->tag || event->tag == expected->tag);
}

/* A cut between a request and its answer looks just like a request that got none. */
static bool is_unanswered_request(const struct result *part, size_t i, const struct event *expected)
{
    return part->inferred[i] && i + 1 == part->count && part->events[i].bytes == expected->bytes;
}

static const char *sample_text(const char *name)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("FORMATS"), name);
    return file_text(path);
}

static const char *const samples[] = {"v1_level1.log", "v1_level2.log", "cntk_windows.log", "cntk_linux_made.log",
                                      "rmm_6col_made.csv"};
static struct result whole;
static struct result part;

static void check_truncated_end(const char *name, const char *text, size_t length)
{
    read_part(text, length, &part);
    for (size_t i = 0; i < part.count; i++)
        if (!matches_event(&part.events[i], &whole.events[i]) && !is_unanswered_request(&part, i, &whole.events[i]))
            ck_abort_msg("%s cut after %zu bytes gets event %zu wrong", name, length, i);
    if (part.claims_clean_end && length + 1 < strlen(text))
        ck_abort_msg("%s cut after %zu bytes passes for complete", name, length);

    size_t whole_lines = 0;
    for (size_t i = 0; i < length; i++)
        whole_lines += text[i] == '\n';
    const struct event *lost = part.count < whole.count ? &whole.events[part.count] : NULL;
    if (lost && lost->line <= whole_lines && !whole.inferred[part.count])
        ck_abort_msg("%s cut after %zu bytes loses a whole line", name, length);
    if (lost && lost->line == whole_lines + 1 && text[length - 1] != '\n' && !part.warned &&
        !whole.inferred[part.count])
        ck_abort_msg("%s cut after %zu bytes loses an event in silence", name, length);
}

START_TEST(truncated_end_never_gives_a_wrong_number)
{
    for (size_t i = 0; i < sizeof samples / sizeof *samples; i++) {
        const char *text = sample_text(samples[i]);
        read_part(text, strlen(text), &whole);
        ck_assert(whole.count >= 7 && !whole.warned);
        for (size_t length = 1; length < strlen(text); length++)
            check_truncated_end(samples[i], text, length);
    }
}
END_TEST

START_TEST(truncated_start_never_gives_a_wrong_size)
{
    for (size_t i = 0; i < sizeof samples / sizeof *samples; i++) {
        const char *text = sample_text(samples[i]);
        read_part(text, strlen(text), &whole);
        for (size_t start = 1; text[start]; start++) {
            read_part(text + start, strlen(text + start), &part);
            for (size_t back = 1; back <= part.count; back++) {
                const struct event *event = &part.events[part.count - back];
                const struct event *expected = &whole.events[whole.count - back];
                if (event->kind != expected->kind || event->address != expected->address ||
                    event->bytes != expected->bytes)
                    ck_abort_msg("%s from byte %zu gets event %zu wrong", samples[i], start, whole.count - back);
            }
        }
    }
}
END_TEST

int main(void)
{
    return RUN_TESTS("cuts", truncated_end_never_gives_a_wrong_number, truncated_start_never_gives_a_wrong_size);
}
