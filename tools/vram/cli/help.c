#include "cli/help.h"

#include "cli/flags.h"
#include "cli/format.h"
#include "cli/terminal.h"

#include <string.h>

enum { DESCRIPTION_COLUMN = 30 };

const char tool_summary[] = "find out who holds GPU memory, why it ran out, and how much a program needs";
const char inputs_help[] = "A LOG is a libvram or CNTK log, RMM's CSV, a PyTorch memory snapshot or a plain trace. It "
                           "may be gzipped, a directory of logs, or - for standard input.";
const char exit_status_help[] = "0 on success, 1 when a check or a replay failed, 2 for unusable input or usage.";

const char *format_usage(const struct command *command)
{
    const char *flags = command->accepts_setting ? "[flags] [settings]" : "[flags]";
    if (!command->max_operands)
        return flags;
    if (command->operands_are_a_program)
        return format_string("%s -- %s", flags, command->operands);
    return format_string("%s %s", command->operands, flags);
}

const char *format_flag_synopsis(const struct flag *flag)
{
    const char *names = flag->short_name ? format_string("%s, %s", flag->short_name, flag->name) : flag->name;
    return flag->placeholder ? format_string("%s %s", names, flag->placeholder) : names;
}

void print_overview(FILE *stream)
{
    fprintf(stream, "vram: %s\n\nUsage: vram COMMAND ...\n\nCommands:\n", tool_summary);
    for (const struct command *const *command = commands; *command; command++)
        fprintf(stream, "  %-9s %s\n", (*command)->name, (*command)->summary);
    fputs("\nExamples:\n", stream);
    for (const struct command *const *command = commands; *command; command++)
        fprintf(stream, "  %s\n", (*command)->examples[0].line);
    fputc('\n', stream);
    print_wrapped(stream, "", inputs_help);
    print_wrapped(stream, "", format_string("Exit status: %s", exit_status_help));
    fputs("See also: vram COMMAND --help, vram --version, man vram.\n", stream);
}

static void print_heading(const char *heading)
{
    printf("\n%s\n", apply_style(STYLE_BOLD, heading));
}

static void print_entry(const char *synopsis, const char *description)
{
    bool fits_on_line = strlen(synopsis) + 4 <= DESCRIPTION_COLUMN;
    if (!fits_on_line)
        printf("  %s\n", synopsis);
    print_wrapped(stdout, format_string("  %-*s", DESCRIPTION_COLUMN - 2, fits_on_line ? synopsis : ""), description);
}

void print_command_help(const struct command *command)
{
    printf("%s vram %s %s\n\n", apply_style(STYLE_BOLD, "Usage:"), command->name, format_usage(command));
    print_wrapped(stdout, "", command->description);

    print_heading("Flags:");
    const struct flag *flag;
    for (size_t i = 0; (flag = get_flag(command, i)); i++)
        print_entry(format_flag_synopsis(flag), flag->description);
    print_entry("-h, --help", "show this help");

    if (command->accepts_setting)
        print_heading("Settings:");
    for (const struct vram_option *option = vram_options; option < vram_options + vram_option_count; option++)
        if (command_accepts_setting(command, option))
            print_entry(format_string("%s %s", option->flag, option->placeholder),
                        format_string("%s (%s)", option->meaning, option->variable));

    print_heading("Examples:");
    for (const struct example *example = command->examples; example->line; example++) {
        printf("  %s\n", example->line);
        print_wrapped(stdout, "      ", example->description);
    }
}
