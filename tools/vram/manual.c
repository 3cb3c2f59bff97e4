/* Prints the man page, from the tables that the parser uses. The build runs it; it is not installed. */
#include "cli/flags.h"
#include "cli/format.h"
#include "cli/help.h"

/* One line of text, which roff must not read as a request or restyle. */
static void print_text(const char *request, const char *text)
{
    printf("%s\\&", request);
    for (; *text; text++) {
        const char *escape = *text == '\\' ? "\\e" : *text == '-' ? "\\-" : *text == '\'' ? "\\(aq" : NULL;
        if (escape || *text == '"')
            fputs(escape ? escape : "\\(dq", stdout);
        else
            putchar(*text);
    }
    putchar('\n');
}

static void print_entry(const char *term, const char *description)
{
    print_text(".TP\n.B ", term);
    print_text("", description);
}

static const char *format_setting_flags(const struct command *command)
{
    const char *flags = NULL;
    for (size_t i = 0; i < vram_option_count; i++)
        if (command_accepts_setting(command, &vram_options[i]))
            flags = join_strings(flags, ", ", vram_options[i].flag);
    return flags;
}

static void print_command(const struct command *command)
{
    print_text(".SS ", format_string("vram %s %s", command->name, format_usage(command)));
    print_text("", command->description);
    const struct flag *flag;
    for (size_t i = 0; (flag = get_flag(command, i)); i++)
        print_entry(format_flag_synopsis(flag), flag->description);
    if (command->accepts_setting)
        print_text(".PP\n", format_string("Settings: %s.", format_setting_flags(command)));
    puts(".PP\nExamples:");
    for (const struct example *example = command->examples; example->line; example++)
        print_entry(example->line, example->description);
}

int main(void)
{
    printf(".TH VRAM 1 \"\" \"libvram %d.%d.%d\"\n.nh\n.ad l\n", VRAM_VERSION_MAJOR, VRAM_VERSION_MINOR,
           VRAM_VERSION_PATCH);
    print_text(".SH NAME\n", format_string("vram - %s", tool_summary));
    puts(".SH SYNOPSIS");
    for (const struct command *const *command = commands; *command; command++)
        print_text(".br\n", format_string("vram %s %s", (*command)->name, format_usage(*command)));
    print_text(".SH DESCRIPTION\n", inputs_help);

    puts(".SH COMMANDS");
    for (const struct command *const *command = commands; *command; command++)
        print_command(*command);

    print_text(".SH SETTINGS\n", "A program that uses libvram reads these variables. Commands take them as flags.");
    for (const struct vram_option *option = vram_options; option < vram_options + vram_option_count; option++)
        print_entry(format_string("%s, %s %s", option->variable, option->flag, option->placeholder),
                    format_string("%s (default: %s)", option->meaning, option->default_text));
    puts(".SH ENVIRONMENT");
    print_entry("NO_COLOR", "no colour, even on a terminal");
    print_entry("COLUMNS", "the width of tables and charts");
    print_text(".SH EXIT STATUS\n", exit_status_help);
    return fflush(stdout) != 0 || ferror(stdout);
}
