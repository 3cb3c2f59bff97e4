/* Reads a command's words: `--flag value`, `--flag=value`, settings and operands, in any order up to `--`. */
#pragma once

#include "cli/command.h"

enum parse_result { PARSED, PARSED_HELP, NOT_PARSED /* and stderr says why */ };

/* `words` ends with NULL. The caller frees the two arrays of `out`. */
enum parse_result parse_flags(const struct command *command, char **words, struct arguments *out);

bool is_help_flag(const char *word);

/* The command's flags, through all its tables: NULL past the last. */
const struct flag *get_flag(const struct command *command, size_t index);
bool command_accepts_setting(const struct command *command, const struct vram_option *option);
