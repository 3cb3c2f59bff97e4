#include "readers/file_reader.h"

#include "readers/bytes/unsupported.h"
#include "readers/lines/text.h"
#include "readers/log/runs.h"
#include "readers/symbols/symbols.h"
#include "readers/torch/duplicates.h"
#include "readers/torch/snapshot.h"

static void read_content(struct file_reader *reader)
{
    struct source *source = &reader->source;
    struct input *input = &reader->input;
    if (source->end == 0) {
        input->is_empty = true;
        reject_input(input, "it is empty, so it has no events. Most likely tracing was off (set VRAM_TRACE=1), or "
                            "the log went to stderr (set VRAM_TRACE_FILE, or add 2>&1).");
    } else if (is_pickle(source)) {
        read_snapshots(source);
    } else if ((input->unsupported = identify_unsupported_data(input->path, source->data, source->end))) {
        reject_input(input, "%s", input->unsupported->message);
    } else {
        reader->text = text_reader_create(source);
        text_reader_read(reader->text);
    }
}

static void list_as_read(struct reading *reading, const char *path)
{
    if (path && strcmp(path, "-") != 0)
        APPEND(reading->files, reading->file_count, path);
}

void file_reader_open(struct file_reader *reader, struct session *session, struct open_file file, enum file_role role)
{
    *reader = (struct file_reader){.input = make_input(session, file.path), .file = file};
    reader->input.is_rotated_file = role == ROTATED_FILE;
    struct source *source = &reader->source;
    if (!source_open(source, &reader->input, &file))
        return;
    if (!session->follows) {
        list_as_read(session->reading, file.path);
        list_as_read(session->reading, source->unflushed.path);
    }
    source->may_grow = role == GROWING_FILE && !source->file.compressed && !source->decoder;
    read_content(reader);
    source->may_grow = source->may_grow && reader->text;
    attribute_malformed_lines(&reader->input);
}

void file_reader_resume(struct file_reader *reader)
{
    source_resume(&reader->source, &reader->file);
    text_reader_read(reader->text);
    attribute_malformed_lines(&reader->input);
}

void file_reader_close(struct file_reader *reader)
{
    if (reader->source.may_grow) {
        reader->source.may_grow = false;
        text_reader_read(reader->text);
    }
    if (reader->text)
        text_reader_destroy(reader->text);
    source_close(&reader->source);
}

void file_reader_clear(struct file_reader *reader)
{
    free_symbol_lines(&reader->input);
    input_clear(&reader->input);
}

void session_start(struct session *session, struct reading *reading)
{
    *session = (struct session){.reading = reading, .symbols = symbols_new()};
}

void session_end(struct session *session)
{
    free_runs(session);
    free_torch_segments(session);
    symbols_free(session->symbols);
}
