/* Prints the bash completion, from the tables that the parser uses. The build runs it; it is not installed. */
#include "cli/flags.h"
#include "cli/format.h"

#include <stdio.h>
#include <string.h>

/* In `flags`, a switch is "--json", and a flag with a value is "--top=" or, with its choices, "--growth=on|off". */
static const char script_body[] =
    "    esac\n"
    "    local word flag= choices= has_value=\n"
    "    for ((i = 2; i < COMP_CWORD; i++)); do\n"
    "        word=${COMP_WORDS[i]}\n"
    "        if [[ $has_value ]]; then\n"
    "            [[ $word == = ]] || has_value=\n"
    "        elif [[ $flags == *\" $word=\"* ]]; then\n"
    "            has_value=1 flag=$word\n"
    "        elif [[ $word == -- || ($runs_program && $word != -*) ]]; then\n"
    "            [[ $word == -- ]] && ((++i))\n"
    "            if [[ $runs_program ]] && declare -F _command_offset >/dev/null; then\n"
    "                _command_offset \"$i\"\n"
    "            elif [[ $runs_program ]] && ((i == COMP_CWORD)); then\n"
    "                mapfile -t COMPREPLY < <(compgen -c -- \"$current\")\n"
    "            fi\n"
    "            return\n"
    "        fi\n"
    "    done\n"
    "    if [[ $has_value ]]; then\n"
    "        choices=${flags#*\" $flag=\"} choices=${choices%% *}\n"
    "        mapfile -t COMPREPLY < <(compgen -W \"${choices//|/ }\" -- \"${current#=}\")\n"
    "    elif [[ $current == -* ]]; then\n"
    "        for word in $flags; do choices+=\" ${word%%=*}\"; done\n"
    "        mapfile -t COMPREPLY < <(compgen -W \"$choices\" -- \"$current\")\n"
    "    elif [[ $runs_program ]]; then\n"
    "        mapfile -t COMPREPLY < <(compgen -c -- \"$current\")\n"
    "    fi\n"
    "}\n"
    "complete -o default -F _vram vram\n";

static void print_flag(const char *name, const char *placeholder, bool has_choices)
{
    printf(" %s%s%s", name, placeholder ? "=" : "", has_choices ? placeholder : "");
}

static void print_command_case(const struct command *command)
{
    printf("    %s) runs_program=%s flags=' --help", command->name, command->operands_are_a_program ? "1" : "");
    const struct flag *flag;
    for (size_t i = 0; (flag = get_flag(command, i)); i++) {
        print_flag(flag->name, flag->placeholder, flag->choice);
        if (flag->short_name)
            print_flag(flag->short_name, flag->placeholder, flag->choice);
    }
    for (size_t i = 0; i < vram_option_count; i++)
        if (command_accepts_setting(command, &vram_options[i]))
            print_flag(vram_options[i].flag, vram_options[i].placeholder, strchr(vram_options[i].placeholder, '|'));
    puts("' ;;");
}

int main(void)
{
    const char *names = "help --help --version";
    for (const struct command *const *command = commands; *command; command++)
        names = format_string("%s %s", names, (*command)->name);
    printf("# bash completion for vram\n"
           "_vram() {\n"
           "    local current=${COMP_WORDS[COMP_CWORD]} flags= runs_program= i\n"
           "    COMPREPLY=()\n"
           "    if ((COMP_CWORD == 1)) || [[ ${COMP_WORDS[1]} == help ]]; then\n"
           "        mapfile -t COMPREPLY < <(compgen -W '%s' -- \"$current\")\n"
           "        return\n"
           "    fi\n"
           "    case ${COMP_WORDS[1]} in\n",
           names);
    for (const struct command *const *command = commands; *command; command++)
        print_command_case(*command);
    fputs(script_body, stdout);
    return fflush(stdout) != 0 || ferror(stdout);
}
