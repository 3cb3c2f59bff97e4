#include "readers/bytes/source.h"

#include "readers/lines/format.h"
#include "util/memory.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define DECODED_BYTES (2 * FILE_CHUNK_BYTES) /* two bytes of UTF-16 make at most three of UTF-8 */

static size_t read_unflushed(struct source *source, char *into, size_t capacity)
{
    struct unflushed *unflushed = &source->unflushed;
    if (unflushed->length == 0)
        return 0;
    if (source->position < unflushed->log_offset) {
        add_warning(source->input,
                    "it stops %" PRIu64 " bytes before its buffer file starts, so the last events are left out. "
                    "Was it copied while the program ran?",
                    unflushed->log_offset - source->position);
        source->input->lacks_bytes = true;
        unflushed->length = 0;
        return 0;
    }
    size_t done = vram_min(source->position - unflushed->log_offset, unflushed->length);
    size_t length = vram_min(unflushed->length - done, capacity);
    memcpy(into, unflushed->text + done, length);
    source->position += length;
    return length;
}

static void show_progress(const struct source *source)
{
    const struct session *session = source->input->session;
    const struct reading *reading = session->reading;
    if (reading->progress && session->bytes_total && source->file_bytes)
        reading->progress(reading->sink.context,
                          vram_min(session->bytes_done + source->file.offset, session->bytes_total),
                          session->bytes_total);
}

/* A whole chunk, unless the input ends first. */
static size_t read_chunk(struct source *source, char *into)
{
    size_t length = 0;
    if (!source->file_is_read) {
        length = file_stream_read(&source->file, into);
        source->position += length;
        source->file_is_read = length < FILE_CHUNK_BYTES;
        if (source->file_is_read)
            source->input->session->bytes_done += source->file_bytes;
        else
            show_progress(source);
    }
    if (source->file_is_read)
        length += read_unflushed(source, into + length, FILE_CHUNK_BYTES - length);
    return source->input->error ? 0 : length;
}

/* In place: `text` has a capacity of DECODED_BYTES. The start of a character that the chunk ends in waits for the next.
 */
static size_t decode_utf16(struct source *source, char *text, size_t length)
{
    if (find_format_signature(text, length))
        reject_input(source->input, "it starts in UTF-16, but a log in another encoding was appended to it. Give each "
                                    "log a file of its own.");
    struct buffer *undecoded = &source->undecoded;
    buffer_append(undecoded, text, length);
    char *input = undecoded->text, *output = text;
    size_t capacity = DECODED_BYTES - 1;
    if (iconv(source->decoder, &input, &undecoded->length, &output, &capacity) == (size_t)-1 && errno != EINVAL)
        reject_input(source->input, "it has UTF-16's byte order mark, but byte %" PRIu64 " is not valid UTF-16.",
                     source->position - undecoded->length);
    memmove(undecoded->text, input, undecoded->length);
    return (size_t)(output - text);
}

static void open_decoder(struct source *source)
{
    iconv_t decoder = iconv_open("UTF-8", "UTF-16");
    if (decoder == (iconv_t)-1)
        reject_input(source->input, "it is in UTF-16, which this system's iconv cannot decode.");
    else
        source->decoder = decoder;
}

bool source_refill(struct source *source)
{
    if (source->exhausted)
        return false;
    bool is_first_chunk = source->position == 0;
    source->end -= source->start;
    if (source->start)
        memmove(source->data, source->data + source->start, source->end);
    source->start = 0;
    if (source->capacity < source->end + DECODED_BYTES) {
        source->capacity = 2 * source->end + DECODED_BYTES;
        source->data = resize_array(source->data, source->capacity, 1);
    }

    char *chunk = source->data + source->end;
    size_t length = read_chunk(source, chunk);
    source->exhausted = length < FILE_CHUNK_BYTES;
    chunk[length] = '\0';
    if (is_first_chunk && (starts_with(chunk, "\xFF\xFE") || starts_with(chunk, "\xFE\xFF")))
        open_decoder(source);
    source->end += source->decoder ? decode_utf16(source, chunk, length) : length;
    source->data[source->end] = '\0';
    return length > 0;
}

static void load_lock_and_buffer(struct source *source, const struct open_file *file)
{
    struct input *input = source->input;
    input->is_locked = is_locked(file);
    free(source->unflushed.text);
    source->unflushed = input->is_rotated_file ? (struct unflushed){0} : load_unflushed(file);
    input->has_buffer_file = source->unflushed.is_of_this_run;
}

void source_resume(struct source *source, const struct open_file *file)
{
    load_lock_and_buffer(source, file);
    /* What came from the buffer file may be in the log by now. */
    source->file.offset = source->position;
    source->file.has_ended = lseek(file->descriptor, (off_t)source->position, SEEK_SET) < 0;
    source->exhausted = source->file_is_read = false;
    source->file_bytes = 0;
    source_refill(source);
}

bool source_open(struct source *source, struct input *input, const struct open_file *file)
{
    int descriptor = file->descriptor;
    *source = (struct source){.input = input, .file = {.input = input, .descriptor = descriptor}};
    if (descriptor < 0) {
        input->unreadable = true;
        if (file->error == ENOENT)
            reject_input(input, "there is no such file. A program writes its log there only with VRAM_TRACE=1 or more, "
                                "and VRAM_TRACE_FILE set to that path.");
        else
            reject_input(input, "it cannot be opened: %s.", strerror(file->error));
        return false;
    }
    struct stat status;
    if (fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode)) {
        input->modified_us = get_modified_us(&status);
        source->file_bytes = (uint64_t)status.st_size;
    }
    load_lock_and_buffer(source, file);
    source_refill(source);
    return !input->error;
}

void source_close(struct source *source)
{
    file_stream_close(&source->file);
    free(source->unflushed.text);
    free(source->data);
    free(source->undecoded.text);
    if (source->decoder)
        iconv_close(source->decoder);
}
