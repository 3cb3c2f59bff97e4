/* Why the real program may need more than its replay does. */
#pragma once

#include "replay/trace.h"
#include "views/describe.h"
#include "views/json.h"

struct messages collect_replay_notes(const struct trace_set *traces);

bool is_from_early_library(const struct process *process); /* whose log has no alignments or trims */

/* Why another run's blocks may go elsewhere than the replay's, to follow "since". NULL if they would not. */
const char *describe_uncertainty(const struct trace *trace, const struct arguments *arguments);

/* Both free the messages. */
void print_notes(struct messages notes);
void json_put_notes(json_object *object, struct messages notes);
