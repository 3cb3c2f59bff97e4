/* Reads a text file: detects its format, and passes each line to the stream of the process that wrote it. */
#pragma once

#include "readers/bytes/source.h"

struct text_reader *text_reader_create(struct source *source);
void text_reader_read(struct text_reader *reader);    /* until the source is exhausted */
void text_reader_destroy(struct text_reader *reader); /* completes the processes first */
