#include "readers/lines/streams.h"

#include "base/text.h"
#include "readers/bounds.h"
#include "readers/intern.h"
#include "readers/lines/prefix.h"
#include "util/table.h"

#include <inttypes.h>

#define PROCESS_KEY "; Process = "
#define HOW_TO_SEPARATE "Give each process a file of its own, or remove the part of the prefix that varies."

struct stream {
    uint64_t key; /* the hash of its label, or its Process id */
    const char *label;
    int rank;
    void *reader;
    uint64_t event_count;
    bool has_run_start;
    bool is_open;
    uint64_t recent_labels[2]; /* hashes, the latest first, of the labels that rule 4 has given it */
    uint64_t alternation_line; /* where such a label came back, as a second process's would */
    UT_hash_handle hh;
};

static struct stream *find_stream(const struct stream_set *streams, uint64_t key)
{
    struct stream *stream;
    HASH_FIND(hh, streams->table, &key, sizeof key, stream);
    return stream;
}

static struct stream *add_stream(struct stream_set *streams, uint64_t key, const struct label *label)
{
    if (HASH_COUNT(streams->table) >= PROCESS_LIMIT)
        reject_input(streams->input, "its lines have more than %d different labels, which is the limit.",
                     PROCESS_LIMIT);
    struct stream *stream = allocate_zeroed(1, sizeof *stream);
    *stream = (struct stream){.key = key, .rank = label ? label->rank : -1, .recent_labels = {key, key}};
    if (label && label->word_count && label->rank < 0)
        stream->label = intern_string(label->text);
    HASH_ADD(hh, streams->table, key, sizeof key, stream);
    return stream;
}

static struct stream *get_unlabelled_stream(struct stream_set *streams)
{
    if (!streams->unlabelled)
        streams->unlabelled = add_stream(streams, 0, NULL);
    return streams->unlabelled;
}

static struct stream *get_labelled_stream(struct stream_set *streams, const struct label *label)
{
    uint64_t key = label->hashes[label->word_count];
    struct stream *stream = label->word_count ? find_stream(streams, key) : get_unlabelled_stream(streams);
    if (stream)
        return stream;
    streams->labelled_count++;
    streams->has_ranks |= label->rank >= 0;
    return add_stream(streams, key, label);
}

/* Rule 3. One event with no label is no evidence, since a cut may have removed the label of the first line. */
static struct stream *find_known_stream(const struct stream_set *streams, const struct label *label)
{
    for (size_t count = label->word_count; count > 0; count--) {
        struct stream *stream = find_stream(streams, label->hashes[count]);
        if (stream)
            return stream;
    }
    struct stream *unlabelled = streams->unlabelled;
    bool is_established = unlabelled && (unlabelled->has_run_start || unlabelled->event_count > 1);
    return is_established && label->rank < 0 ? unlabelled : NULL;
}

static void track_label(struct stream *stream, uint64_t hash, uint64_t line)
{
    if (hash == stream->recent_labels[0])
        return;
    if (hash == stream->recent_labels[1] && !stream->alternation_line)
        stream->alternation_line = line;
    stream->recent_labels[1] = stream->recent_labels[0];
    stream->recent_labels[0] = hash;
}

/* Rules 4 and 5. */
static struct stream *select_stream_for_new_label(struct stream_set *streams, const struct label *label, uint64_t line)
{
    /* The only label so far was the program's output, or PowerShell's "app.exe : " before the first line. */
    bool has_one_stream = streams->labelled_count == 1 && !streams->has_ranks;
    for (struct stream *stream = streams->table; !label->word_count && has_one_stream && stream;
         stream = stream->hh.next)
        if (stream->label && (stream->event_count == 1 || stream->is_open))
            return streams->unlabelled = stream;

    if (streams->open_count == 0 || (label->rank >= 0 && streams->has_ranks))
        return get_labelled_stream(streams, label);
    if (streams->open_count > 1)
        reject_input(streams->input,
                     "line %" PRIu64 " has the label \"%s\", under which no log starts, so it could belong to any of "
                     "%zu running processes. " HOW_TO_SEPARATE,
                     line, vram_escape_string(label->text).text, streams->open_count);
    track_label(streams->only_open, label->hashes[label->word_count], line);
    return streams->only_open;
}

static bool parse_process_key(const struct line *line, const char *event, uint64_t *id)
{
    const char *at = memrchr(event, ';', (size_t)(line->text + line->length - event));
    if (!at || at[1] != ' ' || at[2] != 'P' || !skip_literal(&at, PROCESS_KEY))
        return false;
    const char *digits = at;
    return parse_hex(&at, id) && at - digits == 16;
}

static struct stream *select_keyed_stream(struct stream_set *streams, uint64_t id, struct span prefix)
{
    struct stream *stream = streams->latest_keyed;
    if (!stream || stream->key != id)
        stream = find_stream(streams, id);
    if (!stream) {
        struct label label;
        parse_label(prefix, &label);
        stream = add_stream(streams, id, &label);
    }
    return streams->latest_keyed = stream;
}

/* Returns NULL for an event that has lost its Process key. */
static struct stream *select_stream(struct stream_set *streams, const struct line *line, const char *event,
                                    struct span prefix)
{
    if (prefix.length == 0 && streams->unlabelled && streams->unlabelled->event_count > 1)
        return streams->unlabelled;
    struct label label;
    parse_label(event || streams->labelled_count ? prefix : (struct span){"", 0}, &label);
    bool has_output = label.rank < 0 && ends_in_program_output(prefix);
    bool starts_run = event && streams->format->starts_run(event);
    if (starts_run && !has_output)
        return get_labelled_stream(streams, &label);

    struct stream *stream = find_known_stream(streams, &label);
    if (stream && event && stream->label && stream != streams->unlabelled)
        track_label(stream, stream->key, line->number);
    if (stream)
        return stream;
    if (!event || starts_run)
        return get_unlabelled_stream(streams);
    label.word_count = has_output ? 0 : label.word_count;
    return streams->latest_keyed ? NULL : select_stream_for_new_label(streams, &label, line->number);
}

static void track_open_runs(struct stream_set *streams, struct stream *stream, const char *event)
{
    bool is_open = starts_with(event, "libvram log;") || (stream->is_open && !starts_with(event, "libvram end;"));
    if (is_open == stream->is_open)
        return;
    stream->is_open = is_open;
    streams->open_count += is_open ? 1 : (size_t)-1;
    if (is_open)
        streams->only_open = stream;
    for (struct stream *other = streams->table; streams->open_count == 1 && !streams->only_open->is_open;
         other = other->hh.next)
        streams->only_open = other;
}

void dispatch_line(struct stream_set *streams, const struct line *line, const char *event, struct span prefix)
{
    uint64_t id;
    bool is_keyed = event && streams->format == &line_log_format && parse_process_key(line, event, &id);
    struct stream *stream =
        is_keyed ? select_keyed_stream(streams, id, prefix) : select_stream(streams, line, event, prefix);
    if (!stream) {
        skip_malformed_line(streams->input, line, "lacks the Process key that ends each line on a shared stream");
        return;
    }
    struct line content = *line;
    if (event) {
        content.is_event = true;
        content.text += event - line->text;
        content.length -= (size_t)(event - line->text);
        if (stream->event_count++ == 0)
            stream->has_run_start = streams->format->starts_run(event);
        if (!is_keyed && event[0] == 'l')
            track_open_runs(streams, stream, event);
    }
    streams->input->label = stream->label;
    if (!stream->reader)
        stream->reader = streams->format->create_reader(streams->input, stream->rank);
    streams->format->read_line(stream->reader, &content);
}

void flush_streams(struct stream_set *streams)
{
    for (struct stream *stream = streams->table; stream; stream = stream->hh.next)
        if (stream->reader && streams->format->flush_reader)
            streams->format->flush_reader(stream->reader);
}

static bool have_all_processes_ended(const struct input *input)
{
    for (size_t i = 0; i < input->process_count; i++)
        if (!input->processes[i]->complete)
            return false;
    return true;
}

void close_streams(struct stream_set *streams)
{
    struct input *input = streams->input;
    uint64_t alternation_line = 0;
    for (struct stream *stream = streams->table; stream; stream = stream->hh.next) {
        input->label = stream->label;
        if (stream->reader)
            streams->format->destroy_reader(stream->reader);
        alternation_line = alternation_line ? alternation_line : stream->alternation_line;
    }
    TABLE_CLEAR(streams->table, free);

    /* A trailer settles it, since it counts its run's lines. */
    if (alternation_line && !have_all_processes_ended(input))
        reject_input(input,
                     "line %" PRIu64 " goes back to an earlier label, and no trailer shows whether the labels are one "
                     "process or several. " HOW_TO_SEPARATE,
                     alternation_line);
    if (input->cross_label_free_line && !input->has_address_collision && !streams->latest_keyed)
        reject_input(input,
                     "line %" PRIu64 " frees a block that was allocated under another label, so the line prefixes do "
                     "not identify processes. " HOW_TO_SEPARATE,
                     input->cross_label_free_line);
}
