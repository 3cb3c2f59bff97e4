/* Prints what read_logs makes of its arguments, as JSON Lines: each event, then one object for the whole reading.
 * After --follow, it polls and prints that again for each line of standard input. */
#include "readers/follow.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* Byte for byte: each becomes the character of the same number. */
static void print_string(const char *text)
{
    putchar('"');
    for (const unsigned char *at = (const unsigned char *)text; *at; at++)
        printf(*at < ' ' || *at > '~' || *at == '"' || *at == '\\' ? "\\u%04x" : "%c", *at);
    putchar('"');
}

static void print_text(const char *key, const char *text)
{
    if (text) {
        printf(",\"%s\":", key);
        print_string(text);
    }
}

static void print_texts(const char *key, const char *const *texts, size_t count)
{
    printf(",\"%s\":[", key);
    for (size_t i = 0; i < count; i++) {
        fputs(i ? "," : "", stdout);
        print_string(texts[i]);
    }
    putchar(']');
}

static void print_number(const char *key, uint64_t number)
{
    if (number != UNKNOWN)
        printf(",\"%s\":%" PRIu64, key, number);
}

static void print_details(const struct event *event)
{
    if (event->stack)
        print_texts("stack", event->stack->frames, event->stack->depth);
    if (event->failure) {
        print_text("cause", event->failure->cause);
        print_number("inferred", event->failure->inferred);
        print_number("quiet", event->failure->quiet);
        print_number("used", event->failure->used_bytes);
        print_number("job_limit", event->failure->job_limit_bytes);
        print_number("private", event->failure->private_bytes);
        print_number("largest_free_block", event->failure->largest_free_block_bytes);
    }
    if (event->site_frame) {
        print_text("function", event->site_frame->function);
        print_text("module", event->site_frame->module);
    }
    if (event->untracked) {
        print_number("own", event->untracked->own_bytes);
        print_number("others", event->untracked->others_bytes);
    }
    if (event->job) {
        print_text("name", event->job->name);
        print_number("limit", event->job->limit_bytes);
        print_number("used", event->job->used_bytes);
        print_number("context", event->job->context_bytes);
        print_number("processes", event->job->process_count);
    }
    if (event->rotated) {
        print_number("peak_reserved", event->rotated->peak_reserved_bytes);
        print_number("allocations", event->rotated->allocations);
        print_number("failures", event->rotated->failures);
    }
    if (event->label) {
        print_number("virtual", event->label->virtual_memory ? 1 : UNKNOWN);
        print_text("gpu_name", event->label->gpu_name);
        print_text("partition", event->label->partition);
        print_number("gpu_bytes", event->label->gpu_bytes);
        print_number("limit", event->label->limit_bytes);
        print_number("growth", event->label->growth);
    }
}

static void print_event(void *context, const struct event *event)
{
    static const char *const kinds[] = {"device",  "allocate",   "free",  "failure", "mark",
                                        "reserve", "release",    "clear", "trim",    "untracked",
                                        "peak",    "peak owner", "job"};
    (void)context;
    printf("{\"kind\":\"%s\",\"process\":%zu,\"device\":%d", kinds[event->kind], event->process->index, event->device);
    print_number("existing", event->existing ? 1 : UNKNOWN);
    print_number("line", event->line);
    print_number("address", event->address);
    print_number("bytes", event->bytes);
    print_number("blocks", event->blocks == 1 ? UNKNOWN : event->blocks);
    print_number("depth", event->depth ? event->depth : UNKNOWN);
    print_number("align", event->alignment);
    print_text("memory", event->memory_kind);
    print_number("no_wait", event->no_wait ? 1 : UNKNOWN);
    print_number("synchronized", event->synchronized ? 1 : UNKNOWN);
    print_number("reset", event->by_reset ? 1 : UNKNOWN);
    print_text("domain", event->domain);
    print_number("rows", event->rows);
    print_number("cols", event->cols);
    print_text("type", event->type);
    print_text("tag", event->tag);
    print_text("site", event->site);
    print_number("time", event->time_us);
    print_number("thread", event->thread);
    print_number("stream", event->async ? event->stream : UNKNOWN);
    print_number("free", event->free_bytes);
    print_number("total", event->total_bytes);
    print_number("live", event->live_bytes);
    print_number("reserved", event->reserved_bytes);
    print_details(event);
    puts("}");
}

static void print_process(const struct process *process)
{
    static const char *const formats[] = {"vram", "cntk", "rmm", "pytorch", "plain"};
    printf("{\"format\":\"%s\",\"rank\":%d,\"ranks\":%d", formats[process->format], process->rank, process->ranks);
    print_number("level", (uint64_t)process->level);
    print_number("pid", process->pid);
    print_number("start", process->start_us);
    print_text("host", process->host);
    print_text("program", process->program);
    print_text("label", process->label);
    print_text("launch", process->launch);
    print_number("job", process->job);
    print_number("preloaded", process->preloaded);
    print_number("guard", process->guard_bytes);
    print_number("malformed", process->malformed_line_count);
    print_number("gap_line", process->gap_line);
    print_number("mixed", process->mixed);
    print_number("running", process->running);
    print_number("mid_run", process->starts_mid_run);
    print_number("ends_with_tracing_off", process->ends_with_tracing_off);
    print_number("complete", process->complete);
    for (size_t i = 0; i < process->setting_count; i++)
        print_text(process->settings[i].variable, process->settings[i].value);
    putchar('}');
}

static void print_reading(const struct reading *reading, bool has_changed)
{
    fputs("{\"processes\":[", stdout);
    for (size_t i = 0; i < reading->process_count; i++) {
        fputs(i ? "," : "", stdout);
        print_process(reading->processes[i]);
    }
    putchar(']');
    print_texts("files", reading->files, reading->file_count);
    print_texts("unread", reading->notes.unread_files, reading->notes.unread_count);
    print_texts("notes", reading->notes.messages, reading->notes.count);
    print_number("malformed", reading->notes.malformed_line_count);
    print_number("changed", has_changed);
    print_text("error", reading->error);
    puts("}");
    fflush(stdout);
}

int main(int count, char **arguments)
{
    struct reading reading = {.sink.consume = print_event};
    if (count > 1 && strcmp(arguments[1], "--follow") == 0) {
        struct follower *follower = follow_logs(&reading, arguments + 2, (size_t)count - 2);
        while (getchar() != EOF)
            print_reading(&reading, follow_poll(follower));
        follow_end(follower);
    } else {
        read_logs(&reading, arguments + 1, (size_t)count - 1);
    }
    print_reading(&reading, true);
    int status = reading.error ? 2 : 0;
    reading_clear(&reading);
    return status;
}
