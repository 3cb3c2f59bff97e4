/* Traces a program, and then reports on its logs, however it ended. */
#include "trace/run.h"
#include "cli/format.h"
#include "cli/terminal.h"
#include "commands/logs.h"
#include "commands/report.h"
#include "commands/resolve.h"
#include "commands/settings.h"
#include "run/launch.h"
#include "run/log_location.h"
#include "run/preload.h"
#include "run/python.h"
#include "trace/identity.h"
#include "trace/stored_log.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#define DEFAULT_TRACE_MAX "1G"

enum { KILLED_BY_SIGNAL = 128 }; /* plus its number, as in a shell */

static bool preload;

static const struct flag run_flags[] = {
    {"--preload", NULL,
     "trace any CUDA program and its libraries, with no relink. --limit or --fraction then limits them all",
     .on = &preload},
    {0},
};

static bool accepts_any_setting(const struct vram_option *option)
{
    (void)option;
    return true;
}

static const char *get_setting(const char *variable)
{
    return vram_option_get_value(vram_option_find(variable));
}

/* A bad variable would otherwise show only as a program that failed and wrote no log. */
static bool validate_variables(void)
{
    for (const struct vram_option *option = vram_options; option < vram_options + vram_option_count; option++) {
        const char *value = vram_option_get_value(option);
        if (value && vram_option_check(option, option->variable, value) != VRAM_OK) {
            print_error("%s", vram_last_error());
            return false;
        }
    }
    return true;
}

static bool is_tracing_off(void)
{
    return !get_setting("VRAM_TRACE") || strcmp(get_setting("VRAM_TRACE"), "0") == 0;
}

/* Only a stack tells the callers of a wrapper apart. A variable may be left over from another run, so it yields to a
 * flag that needs more. */
static void choose_trace_level(void)
{
    struct analysis_options options = options_from_flags();
    bool needs_stacks = options.by == BY_STACK || options.by == BY_MODULE || options.skipped_frames.count ||
                        options.allowed_leaks.count;
    if (is_tracing_off() || needs_stacks || (options.tags.count && strcmp(get_setting("VRAM_TRACE"), "1") == 0))
        setenv("VRAM_TRACE", "3", true);
}

static const char *get_no_log_suggestion(void)
{
    if (is_tracing_off())
        return "Tracing is off; leave out --trace 0.";
    if (preload)
        return "It never called the CUDA driver, or is static or setuid; or a launcher or a container did not pass "
               "LD_PRELOAD and the VRAM_* variables on.";
    return "It must be linked with libvram and allocate through it, and a launcher or a container must pass the VRAM_* "
           "variables on. For a program that is not linked with it, use vram run --preload.";
}

static int report_exit_status(const char *program, int wait_status)
{
    if (WIFSIGNALED(wait_status)) {
        print_error("%s was ended by signal %d (%s).", program, WTERMSIG(wait_status),
                    strsignal(WTERMSIG(wait_status)));
        return KILLED_BY_SIGNAL + WTERMSIG(wait_status);
    }
    if (WEXITSTATUS(wait_status))
        print_error("%s exited with status %d.", program, WEXITSTATUS(wait_status));
    return WEXITSTATUS(wait_status);
}

static const char *const limit_variables[] = {"VRAM_LIMIT", "VRAM_FRACTION", "VRAM_JOB_LIMIT"};

/* A header lists the settings that its process had. */
static bool has_setting(const char *log, const char *variable)
{
    static char header[VRAM_KIB * 32];
    ssize_t length = vram_read_file_at(log, 0, header, sizeof header - 1);
    header[length > 0 ? length : 0] = '\0';
    header[strcspn(header, "\n")] = '\0';
    return strstr(header, format_string("; %s = ", variable));
}

static void warn_of_lost_limits(const struct log_location *location)
{
    for (size_t i = 0; i < VRAM_COUNT(limit_variables); i++) {
        const char *variable = limit_variables[i];
        if (!get_setting(variable))
            continue;
        if (!location->log_count && !is_tracing_off())
            print_error("no process is known to have run under the limit in %s.", variable);
        for (size_t log = 0; log < location->log_count; log++) {
            if (!has_setting(location->logs[log], variable))
                print_error(
                    "the process of %s ran without the limit in %s: its launcher did not forward that variable.",
                    quote_shell_word(location->logs[log]), variable);
        }
    }
}

static void explain_missing_log(const struct log_location *location, const char *program)
{
    const char *pattern = escape_text(location->pattern);
    const char *write_error = location->is_stream ? NULL : log_location_find_write_error(location);
    if (location->is_stream)
        print_error("there is no report, as the log went to %s, which cannot be read back.", pattern);
    else if (write_error || location->empty_count)
        print_error("%s could not write the log %s: %s.", program, pattern,
                    write_error ? write_error : "the file is empty, so its disk was probably full");
    else
        print_error("%s wrote no log%s. %s", program, location->directory ? "" : format_string(" file at %s", pattern),
                    get_no_log_suggestion());
}

static int report_on_logs(struct log_location *location, const char *program, uint64_t launch_id)
{
    if (!location->is_stream) {
        log_location_collect(location, launch_id);
        warn_of_lost_limits(location);
    }
    if (!location->log_count) {
        explain_missing_log(location, program);
        return STATUS_ERROR;
    }
    bool is_one_file = location->log_count == 1;
    bool is_whole_directory = location->directory && !is_one_file;
    print_error("the %s kept in %s", is_one_file ? "log is" : "logs are",
                is_one_file          ? quote_shell_word(location->logs[0])
                : is_whole_directory ? quote_shell_word(location->directory)
                                     : escape_text(location->wildcard));
    resolve_launch_logs(location->logs, location->log_count); /* while the program is still the one that ran */
    bool can_write_page = check_page_place();                 /* the program may have taken its name */
    putchar('\n');
    int status =
        is_whole_directory ? report_logs(&location->directory, 1) : report_logs(location->logs, location->log_count);
    return can_write_page ? status : STATUS_ERROR;
}

/* A job limit and a Python program need the hooks, unless the GPUs are simulated. */
static void choose_preload(char *const *command)
{
    if (preload || get_setting("VRAM_SIMULATE") || !has_preload_library())
        return;
    preload = get_setting("VRAM_JOB_LIMIT") || is_python_command(command);
    if (preload && !get_setting("VRAM_JOB_LIMIT"))
        setenv("_VRAM_IMPLICIT_PRELOAD", "1", true); /* an adapter's limit then still bounds only its pool */
}

/* Under a launcher, each rank has its own `vram run`, and the library names the job after the launcher's. */
static uint64_t export_launch_name(void)
{
    const char *name = format_string("%016" PRIX64, vram_run_begin().id);
    setenv(VRAM_LAUNCH_VARIABLE, name, true);
    if (get_setting("VRAM_JOB_LIMIT") && !get_setting("VRAM_JOB") && vram_identify().rank < 0)
        setenv("VRAM_JOB", name, true);
    return vram_hash_text(name, strlen(name));
}

static int run_and_report(char *const *command, struct log_location *location)
{
    setenv("VRAM_TRACE_FILE", location->pattern, true);
    if (!location->is_stream && !get_setting("VRAM_TRACE_MAX"))
        setenv("VRAM_TRACE_MAX", DEFAULT_TRACE_MAX, true);
    uint64_t launch_id = export_launch_name();
    int wait_status;
    if (!launch_and_wait(command, &wait_status))
        return STATUS_ERROR;
    const char *program = quote_shell_word(command[0]);
    int program_status = report_exit_status(program, wait_status);
    int report_status = report_on_logs(location, program, launch_id);
    return program_status ? program_status : report_status;
}

static int run(const struct arguments *arguments)
{
    choose_trace_level();
    export_settings(arguments);
    choose_preload(arguments->operands);
    if (preload)
        add_python_startup_path();
    if (!validate_variables() || !check_page_place() || (preload && !preload_library()))
        return STATUS_ERROR;
    register_as_tool();
    struct log_location location;
    bool is_prepared = log_location_prepare(&location, get_setting("VRAM_TRACE_FILE"), arguments->operands[0]);
    int status = is_prepared ? run_and_report(arguments->operands, &location) : STATUS_ERROR;
    log_location_clear(&location);
    return status;
}

const struct command run_command = {
    .name = "run",
    .operands = "PROGRAM [ARGUMENT...]",
    .summary = "trace a program, linked with the library or not, then report",
    .description =
        "Runs the program with the variables that the flags stand for, with call stacks unless a trace level is "
        "set, and reports when it ends, even by a crash. Each process writes its log into a new directory in "
        "the current one, or where --trace-file says, and keeps the latest " DEFAULT_TRACE_MAX
        " unless --trace-max says otherwise. The exit status is the program's (128 + N after "
        "signal N), or 2 if it could not start or succeeded with no log.",
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .operands_are_a_program = true,
    .flags = {run_flags, page_flags, owner_flags, step_flags, filter_flags},
    .accepts_setting = accepts_any_setting,
    .examples =
        (const struct example[]){
            {"vram run --preload -- ./solver", "Who held the memory, and when, in any CUDA program."},
            {"vram run -- ./solver", "The same for one that is linked with libvram, with its pool."},
            {"vram run --simulate 12G --limit 4G -- ./solver", "With no GPU, under a limit."},
            {"vram run -- mpirun -n 4 ./app", "A log for each rank, and one report."},
            {0},
        },
    .run = run,
};
