/* --help, from the command tables. */
#pragma once

#include "cli/command.h"

#include <stdio.h>

/* Shared with the man page. */
extern const char tool_summary[];
extern const char inputs_help[];
extern const char exit_status_help[];
const char *format_usage(const struct command *command);   /* what follows its name */
const char *format_flag_synopsis(const struct flag *flag); /* "-o, --output FILE" */

void print_overview(FILE *stream);
void print_command_help(const struct command *command);
