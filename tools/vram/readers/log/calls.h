/* The calls in a line log: pairs each request with its result, and infers a failure where CNTK logs none. */
#pragma once

#include "readers/lines/lines.h"
#include "readers/log/events.h"

/* Each ends the pending request, if there is one: the first silently, the second as one that got no result. */
void clear_pending_request(struct line_log *log);
void fail_pending_request(struct line_log *log);

void read_request(struct line_log *log, const struct record *record, const struct line *line);
void read_allocation(struct line_log *log, const struct record *record, const struct line *line);
void read_failure(struct line_log *log, const struct record *record, const struct line *line);
void read_free(struct line_log *log, const struct record *record, const struct line *line);
