/* Recognizes a snapshot of a process whose log has been read. A snapshot names no process, so it is matched by the
 * addresses of its segments, its time and its rank. */
#pragma once

#include "readers/input.h"

void record_torch_segment(struct session *session, const struct event *event); /* any allocation or region */
void free_torch_segments(struct session *session);

/* `first_entry_us` is since the epoch, or UNKNOWN. `rank` may be -1. */
bool is_logged_segment(const struct session *session, uint64_t address, uint64_t first_entry_us, int rank);
