/* One run through the whole API, on two GPUs, for tests that disturb it at every possible moment. */
#pragma once

#define SEQUENCE_LIMIT ((size_t)8 << 20) /* of each GPU */

/* Makes the machine and the API sequence's streams, so that the API sequence's own CUDA calls are all the library's. */
void prepare_api_sequence(void);
/* Any call may fail, but only as promised: a status, a message and a NULL block. Whatever is allocated is written on
 * its stream, and then freed. Returns the number of calls that failed. */
int run_api_sequence(void);
/* Frees what failed frees have left, once nothing fails any more. */
void finish_api_sequence(void);
