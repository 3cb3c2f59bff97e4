#include "cli/flags.h"

#include "base/error.h"
#include "cli/format.h"
#include "cli/terminal.h"
#include "config/values.h"
#include "util/memory.h"

#include <string.h>

bool is_help_flag(const char *word)
{
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0;
}

const struct flag *get_flag(const struct command *command, size_t index)
{
    for (size_t table = 0; table < FLAG_TABLES; table++)
        for (const struct flag *flag = command->flags[table]; flag && flag->name; flag++)
            if (index-- == 0)
                return flag;
    return NULL;
}

bool command_accepts_setting(const struct command *command, const struct vram_option *option)
{
    return command->accepts_setting && command->accepts_setting(option);
}

static const struct flag *find_flag(const struct command *command, const char *name)
{
    const struct flag *flag;
    for (size_t i = 0; (flag = get_flag(command, i)); i++)
        if (strcmp(name, flag->name) == 0 || (flag->short_name && strcmp(name, flag->short_name) == 0))
            break;
    return flag;
}

static const struct vram_option *find_setting(const struct command *command, const char *name)
{
    for (size_t i = 0; i < vram_option_count; i++)
        if (command_accepts_setting(command, &vram_options[i]) && strcmp(name, vram_options[i].flag) == 0)
            return &vram_options[i];
    return NULL;
}

static bool is_similar_flag(const char *name, const char *flag)
{
    bool is_abbreviation = strlen(name) > strlen("--x") && strncmp(name, flag, strlen(name)) == 0;
    return is_abbreviation || vram_nearly_equal(name, flag);
}

static const char *suggest_flag(const struct command *command, const char *name)
{
    const struct flag *flag;
    for (size_t i = 0; (flag = get_flag(command, i)); i++)
        if (is_similar_flag(name, flag->name))
            return flag->name;
    for (size_t i = 0; i < vram_option_count; i++)
        if (command_accepts_setting(command, &vram_options[i]) && is_similar_flag(name, vram_options[i].flag))
            return vram_options[i].flag;
    return is_similar_flag(name, "--help") ? "--help" : NULL;
}

static void print_unknown_flag_error(const struct command *command, const char *name)
{
    const char *suggestion = suggest_flag(command, name);
    const char *hint = suggestion ? format_string("Did you mean %s?", suggestion)
                                  : format_string("See vram %s --help.", command->name);
    print_error("%s has no flag %s. %s", command->name, escape_text(name), hint);
}

static bool store_choice(const struct flag *flag, const char *value)
{
    const char *choice = flag->placeholder;
    for (int index = 0; *choice; index++) {
        size_t length = strcspn(choice, "|");
        if (length == strlen(value) && strncmp(choice, value, length) == 0) {
            *flag->choice = index;
            return true;
        }
        choice += length + (choice[length] == '|');
    }
    print_error("%s \"%s\" is not one of %s.", flag->name, escape_text(value), flag->placeholder);
    return false;
}

static bool store_number(const struct flag *flag, const char *value)
{
    size_t bytes = 0;
    const char *parse_error = flag->bytes ? vram_parse_size(value, &bytes) : vram_parse_count(value, flag->count);
    if (parse_error)
        print_error("%s \"%s\" %s. Use %s.", flag->name, escape_text(value), parse_error,
                    flag->bytes ? "a size such as 512M, 1.5GiB, 4096B or 0" : "a whole number such as 5");
    else if (flag->bytes)
        *flag->bytes = bytes;
    return !parse_error;
}

static bool store_value(const struct flag *flag, const char *value)
{
    if (flag->choice)
        return store_choice(flag, value);
    if (flag->bytes || flag->count)
        return store_number(flag, value);
    if (!*value) {
        print_error("%s needs a value: %s.", flag->name, flag->placeholder);
        return false;
    }
    if (flag->list)
        APPEND(flag->list->items, flag->list->count, value);
    else
        *flag->text = value;
    return true;
}

static bool store_setting(const struct vram_option *option, const char *value, struct arguments *out)
{
    if (vram_option_check(option, option->flag, value) != VRAM_OK) {
        print_error("%s", vram_get_error_message());
        return false;
    }
    APPEND(out->settings, out->setting_count, ((struct setting_argument){option, value}));
    return true;
}

/* Returns the number of words consumed, or 0 after printing an error. */
static size_t read_flag(const struct command *command, char **words, struct arguments *out)
{
    const char *equals = strchr(words[0], '=');
    const char *name = equals ? format_string("%.*s", (int)(equals - words[0]), words[0]) : words[0];
    const struct flag *flag = find_flag(command, name);
    const struct vram_option *option = flag ? NULL : find_setting(command, name);
    if (!flag && !option) {
        print_unknown_flag_error(command, name);
        return 0;
    }
    if (flag && flag->on) {
        if (equals)
            print_error("%s takes no value.", name);
        *flag->on = true;
        return equals ? 0 : 1;
    }

    /* In `--html --json`, the file's name was forgotten. */
    if (!equals && (!words[1] || strncmp(words[1], "--", 2) == 0)) {
        print_error("%s needs a value: %s.", name, flag ? flag->placeholder : option->placeholder);
        return 0;
    }
    const char *value = equals ? equals + 1 : words[1];
    if (!(flag ? store_value(flag, value) : store_setting(option, value, out)))
        return 0;
    return equals ? 1 : 2;
}

static bool check_operand_count(const struct command *command, const struct arguments *arguments)
{
    if (arguments->operand_count < command->min_operands)
        print_error("%s needs %s. For example: %s", command->name, command->operands, command->examples[0].line);
    else if (arguments->operand_count > command->max_operands)
        print_error("%s takes %s, so \"%s\" is one word too many. See vram %s --help.", command->name,
                    command->max_operands ? command->operands : "only flags",
                    escape_text(arguments->operands[command->max_operands]), command->name);
    else
        return true;
    return false;
}

enum parse_result parse_flags(const struct command *command, char **words, struct arguments *out)
{
    bool flags_ended = false;
    while (*words) {
        size_t word_count = 1;
        if (flags_ended || words[0][0] != '-' || !words[0][1]) {
            APPEND(out->operands, out->operand_count, *words);
            flags_ended |= command->operands_are_a_program;
        } else if (strcmp(*words, "--") == 0) {
            flags_ended = true;
        } else if (is_help_flag(*words)) {
            return PARSED_HELP;
        } else if (!(word_count = read_flag(command, words, out))) {
            return NOT_PARSED;
        }
        words += word_count;
    }
    APPEND(out->operands, out->operand_count, NULL);
    out->operand_count--;
    return check_operand_count(command, out) ? PARSED : NOT_PARSED;
}
