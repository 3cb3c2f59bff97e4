/* A line prefix is whatever stands before an event on its line. Its label is its words, less timestamps:
 *     Mar  1 09:30:00 node7 solver[4711]: Freed ...    has the label "node7 solver 4711" */
#pragma once

#include "readers/scan.h"

enum { MAX_LABEL_WORDS = 24, MAX_LABEL_BYTES = 512 };

struct label {
    size_t word_count;
    uint64_t hashes[MAX_LABEL_WORDS + 1]; /* of its first 0, 1, 2... words */
    int rank;                             /* -1 unless it is a launcher's rank label */
    char text[MAX_LABEL_BYTES + MAX_LABEL_WORDS];
};

void parse_label(struct span prefix, struct label *label);

/* Whether the prefix ends in a line that the program has not finished: "Solving... " or "Epoch 3". */
bool ends_in_program_output(struct span prefix);

/* The first tag of Open MPI's --tag-output or of horovodrun in the text; its `text` is NULL if there is none. */
struct span find_mpi_tag(const char *text);

/* Where the timestamp of mpirun --timestamp-output before a tag starts, or else the tag. */
const char *find_mpi_timestamp(const char *text, const char *tag);
