/* Whether somebody may still write to a log. */
#pragma once

#include "event.h"

/* Whether the very process that a header describes still exists on this machine, and not just its pid. */
bool is_alive(const struct process *process);
bool is_from_another_host(const struct process *process);

/* By any process on this machine that /proc lets us look into. */
bool is_open_for_writing(const char *real_path);
