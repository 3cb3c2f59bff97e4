/* What the readers' targets share: read the input as a file, and check what every reader promises. */
#pragma once

#include "base/text.h"
#include "fuzz.h"
#include "readers/bounds.h"
#include "readers/intern.h"
#include "readers/read.h"

#include <sys/mman.h>
#include <unistd.h>

static void require_printable(const char *message)
{
    for (const char *at = message; *at; at += vram_get_printable_length(at))
        REQUIRE(vram_get_printable_length(at) > 0);
}

static void require_interned(const char *text)
{
    REQUIRE(!text || find_interned(text, strlen(text)) == text);
}

static void check_event(void *context, const struct event *event)
{
    const struct reading *reading = context;
    REQUIRE(event->process->index < reading->process_count);
    REQUIRE(reading->processes[event->process->index] == event->process);
    REQUIRE(event->device > -DEVICE_LIMIT && event->device < DEVICE_LIMIT);
    REQUIRE((event->kind == EVENT_FAILURE) == (event->failure != NULL));
    REQUIRE((event->kind == EVENT_DEVICE) == (event->label != NULL));
    if (event->kind == EVENT_ALLOCATE || event->kind == EVENT_RESERVE || event->kind == EVENT_RELEASE)
        REQUIRE(event->bytes <= BLOCK_LIMIT_BYTES);
    if (event->kind == EVENT_FAILURE)
        REQUIRE(event->bytes != UNKNOWN && event->failure->cause);
    require_interned(event->tag);
    require_interned(event->site);
    require_interned(event->type);
    for (size_t i = 0; event->stack && i < event->stack->depth; i++)
        require_interned(event->stack->frames[i]);
}

/* `start` goes before the input, to keep the fuzzer on one format. */
static int fuzz_reader(const char *start, const uint8_t *data, size_t size)
{
    int file = memfd_create("input", 0);
    REQUIRE(file >= 0 && write(file, start, strlen(start)) >= 0 && write(file, data, size) == (ssize_t)size);
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);

    struct reading reading = {.sink = {check_event, &reading}};
    REQUIRE(read_logs(&reading, (char *[]){path}, 1) == !reading.error);
    require_printable(reading.error ? reading.error : "");
    for (size_t i = 0; i < reading.notes.count; i++)
        require_printable(reading.notes.messages[i]);
    reading_clear(&reading);
    free_interned();
    close(file);
    return 0;
}
