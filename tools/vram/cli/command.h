/* A command as data. The parser, --help and the man page all read these tables, so they agree. */
#pragma once

#include "config/options.h"

#include <stdbool.h>
#include <stdint.h>

enum exit_status { STATUS_OK = 0, STATUS_FAILED = 1, STATUS_ERROR = 2 };

struct text_list {
    const char **items;
    size_t count;
};

/* Exactly one target is set, and its type says how the value is read. A flag that is absent leaves it alone. */
struct flag {
    const char *name;        /* "--top" */
    const char *placeholder; /* "N"; NULL for a switch */
    const char *description;
    const char *short_name; /* "-o", or NULL */

    bool *on;
    uint64_t *bytes;
    uint64_t *count;
    const char **text;
    struct text_list *list; /* the flag may be repeated */
    int *choice;            /* the index of the value in a placeholder such as "csv|jsonl" */
};

struct example {
    const char *line;
    const char *description;
};

struct setting_argument {
    const struct vram_option *option;
    const char *value; /* has passed vram_option_check */
};

struct arguments {
    char **operands; /* ends with NULL */
    size_t operand_count;
    struct setting_argument *settings; /* in the order typed */
    size_t setting_count;
};

enum { FLAG_TABLES = 8 };

struct command {
    const char *name;
    const char *operands; /* "LOG..." */
    const char *summary;
    const char *description;
    size_t min_operands;
    size_t max_operands;
    bool operands_are_a_program;                         /* so flags end at the first one */
    const struct flag *flags[FLAG_TABLES];               /* each ends with {0} */
    bool (*accepts_setting)(const struct vram_option *); /* NULL: none. The flags are those of vram_options */
    const struct example *examples;                      /* ends with {0} */
    int (*run)(const struct arguments *arguments);       /* returns the exit status */
};

extern const struct command *const commands[]; /* ends with NULL */

/* Runs the command that `argv` names, and returns the exit status. */
int run_command_line(int argc, char **argv);
