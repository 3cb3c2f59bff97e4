/* zlib's gzread would do most of this, but it drops whatever follows the gzip data without a word. */
#include "readers/bytes/file_stream.h"

#include "util/memory.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define GZIP_MAGIC "\x1F\x8B"

enum { ONLY_GZIP = 16 }; /* added to the window's bits */

static void reject_unreadable(struct file_stream *file, const char *reason)
{
    file->input->unreadable = true;
    reject_input(file->input, "%s", reason);
}

static size_t read_raw(struct file_stream *file, void *into, size_t capacity)
{
    size_t length = 0;
    while (length < capacity && !file->has_ended) {
        ssize_t count = read(file->descriptor, (char *)into + length, capacity - length);
        if (count < 0 && errno == EINTR)
            continue;
        if (count < 0) {
            file->input->unreadable = true;
            reject_input(file->input, "it cannot be read: %s.", strerror(errno));
        }
        file->has_ended = count <= 0;
        length += count > 0 ? (size_t)count : 0;
    }
    file->offset += length;
    return length;
}

/* Another member may follow one, and so may the zeros that pad a block. */
static void read_between_members(struct file_stream *file)
{
    z_stream *inflater = &file->inflater;
    while (inflater->avail_in && *inflater->next_in == 0) {
        inflater->next_in++;
        inflater->avail_in--;
    }
    if (inflater->avail_in == 0)
        return;
    if (*inflater->next_in != GZIP_MAGIC[0])
        reject_unreadable(
            file, "other data follows its gzip data. Join the parts unpacked, or name each as a file of its own.");
    inflateReset(inflater);
    file->in_member = true;
}

static size_t decompress(struct file_stream *file, char *into)
{
    z_stream *inflater = &file->inflater;
    inflater->next_out = (unsigned char *)into;
    inflater->avail_out = FILE_CHUNK_BYTES;
    while (inflater->avail_out && !file->input->error) {
        if (inflater->avail_in == 0) {
            inflater->next_in = file->compressed;
            inflater->avail_in = (unsigned)read_raw(file, file->compressed, FILE_CHUNK_BYTES);
        }
        if (!file->in_member && inflater->avail_in == 0)
            break;
        if (!file->in_member) {
            read_between_members(file);
            continue;
        }
        int code = inflate(inflater, Z_NO_FLUSH);
        file->in_member = code == Z_OK;
        if (code == Z_BUF_ERROR) {
            file->input->cut = file->input->lacks_bytes = true;
            add_warning(file->input, "its gzip data stops short, so only the part before the cut is read.");
        } else if (code == Z_MEM_ERROR) {
            exit_out_of_memory();
        } else if (code != Z_OK && code != Z_STREAM_END) {
            reject_unreadable(file, "its gzip data is corrupt. Copy it again, in binary mode.");
        }
    }
    return FILE_CHUNK_BYTES - inflater->avail_out;
}

size_t file_stream_read(struct file_stream *file, char *into)
{
    if (file->compressed)
        return decompress(file, into);
    bool is_first = file->offset == 0;
    size_t length = read_raw(file, into, FILE_CHUNK_BYTES);
    if (!is_first || length < 2 || memcmp(into, GZIP_MAGIC, 2) != 0)
        return length;

    file->compressed = memcpy(allocate_zeroed(FILE_CHUNK_BYTES, 1), into, length);
    file->inflater = (z_stream){.next_in = file->compressed, .avail_in = (unsigned)length};
    if (inflateInit2(&file->inflater, MAX_WBITS + ONLY_GZIP) != Z_OK)
        exit_out_of_memory();
    return decompress(file, into);
}

void file_stream_close(struct file_stream *file)
{
    if (file->compressed)
        inflateEnd(&file->inflater);
    free(file->compressed);
    if (file->descriptor >= 0)
        close(file->descriptor);
}
