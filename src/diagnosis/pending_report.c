#include "diagnosis/pending_report.h"

#include "base/error.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Error handling may make a few small allocations of its own. */
enum { SUCCESSES_UNTIL_RECOVERED = 16 };

_Thread_local bool vram_defers_oom_reports;

static _Atomic(char *) pending_text;
static atomic_size_t failed_bytes;
static atomic_int success_count;
static _Atomic pid_t failed_pid; /* a forked child inherits the text */

/* Async-signal-safe. */
static void print_pending_text(void)
{
    char *text = failed_pid == getpid() ? atomic_exchange(&pending_text, NULL) : NULL;
    static char *volatile printed_text; /* keeps it reachable for a leak checker */
    if (text)
        vram_write_all(STDERR_FILENO, printed_text = text, strlen(text));
}

static void handle_exit(int status, void *unused)
{
    (void)unused;
    if (status != 0)
        print_pending_text();
}

/* SA_RESETHAND has restored the default action. */
static void handle_abort(int signal_number)
{
    print_pending_text();
    raise(signal_number);
}

/* An uncaught exception ends in abort. A handler of the program's own is left in place. */
static void register_handlers(void)
{
    static atomic_bool registered;
    struct sigaction action;
    if (atomic_exchange(&registered, true))
        return;
    on_exit(handle_exit, NULL);
    if (sigaction(SIGABRT, NULL, &action) == 0 && action.sa_handler == SIG_DFL)
        sigaction(SIGABRT, &(struct sigaction){.sa_handler = handle_abort, .sa_flags = (int)SA_RESETHAND}, NULL);
}

bool vram_has_pending_report(void)
{
    return pending_text && failed_pid == getpid();
}

void vram_set_pending_report(char *text, size_t request_bytes)
{
    failed_bytes = request_bytes;
    success_count = 0;
    failed_pid = getpid();
    free(atomic_exchange(&pending_text, text));
    register_handlers();
}

void vram_record_allocation_success(size_t bytes)
{
    if (VRAM_UNLIKELY(pending_text) && (bytes >= failed_bytes || ++success_count >= SUCCESSES_UNTIL_RECOVERED))
        free(atomic_exchange(&pending_text, NULL));
}
