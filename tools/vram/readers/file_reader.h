/* Reads one file of any format: at once, or bit by bit as it grows. */
#pragma once

#include "readers/bytes/source.h"

/* It must not move while it is open. */
struct file_reader {
    struct input input;
    struct open_file file;
    struct source source;
    struct text_reader *text; /* NULL if it is no text */
};

enum file_role { WHOLE_FILE, ROTATED_FILE, GROWING_FILE };

/* Takes over the file, and reads what it has. */
void file_reader_open(struct file_reader *reader, struct session *session, struct open_file file, enum file_role role);
void file_reader_resume(struct file_reader *reader); /* only if its source may grow */

void file_reader_close(struct file_reader *reader); /* its input then holds the outcome */
void file_reader_clear(struct file_reader *reader);

void session_start(struct session *session, struct reading *reading);
void session_end(struct session *session);
