/* From a command line to an exit status. */
#include "cli/command.h"
#include "cli/flags.h"
#include "cli/format.h"
#include "cli/help.h"
#include "cli/terminal.h"
#include "config/values.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const struct command *find_command(const char *name)
{
    const char *suggestion = NULL;
    for (const struct command *const *command = commands; *command; command++) {
        if (strcmp(name, (*command)->name) == 0)
            return *command;
        if (!suggestion && vram_nearly_equal(name, (*command)->name))
            suggestion = (*command)->name;
    }
    static const char *const global_flags[] = {"--help", "--version"};
    for (size_t i = 0; !suggestion && i < VRAM_COUNT(global_flags); i++)
        if (vram_nearly_equal(name, global_flags[i]))
            suggestion = global_flags[i];

    if (suggestion)
        print_error("there is no command \"%s\". Did you mean \"%s\"?", escape_text(name), suggestion);
    else if (access(name, R_OK) == 0)
        print_error("\"%s\" is not a command. To read it: vram report %s", escape_text(name), quote_shell_word(name));
    else
        print_error("there is no command \"%s\". See vram --help.", escape_text(name));
    return NULL;
}

static int run(const struct command *command, char **words)
{
    struct arguments arguments = {0};
    int status = STATUS_ERROR;
    switch (parse_flags(command, words, &arguments)) {
    case PARSED:
        status = command->run(&arguments);
        break;
    case PARSED_HELP:
        print_command_help(command);
        status = STATUS_OK;
        break;
    case NOT_PARSED:
        break;
    }
    free((void *)arguments.operands);
    free(arguments.settings);
    return status;
}

static int run_help(const char *topic)
{
    if (!topic || is_help_flag(topic)) {
        print_overview(stdout);
        return STATUS_OK;
    }
    const struct command *command = find_command(topic);
    if (!command)
        return STATUS_ERROR;
    print_command_help(command);
    return STATUS_OK;
}

static int dispatch(char **words)
{
    if (!words[0]) {
        print_overview(stderr);
        return STATUS_ERROR;
    }
    if (is_help_flag(words[0]) || strcmp(words[0], "help") == 0)
        return run_help(words[1]);
    if (strcmp(words[0], "--version") == 0) {
        printf("vram %d.%d.%d\n", VRAM_VERSION_MAJOR, VRAM_VERSION_MINOR, VRAM_VERSION_PATCH);
        return STATUS_OK;
    }
    const struct command *command = find_command(words[0]);
    return command ? run(command, words + 1) : STATUS_ERROR;
}

int run_command_line(int argc, char **argv)
{
    terminal_init();
    int status = dispatch(argc > 0 ? argv + 1 : argv);
    errno = 0;
    if (fflush(stdout) != 0 || ferror(stdout)) {
        print_error("cannot write to standard output: %s.", errno ? strerror(errno) : "a write failed");
        return STATUS_ERROR;
    }
    return status;
}
