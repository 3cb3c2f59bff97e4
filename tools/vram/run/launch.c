#include "run/launch.h"

#include "cli/format.h"
#include "cli/terminal.h"

#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static sigset_t get_awaited_signals(void)
{
    static const int signals[] = {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < VRAM_COUNT(signals); i++)
        sigaddset(&set, signals[i]);
    return set;
}

static bool spawn_program(char *const *arguments, const sigset_t *mask, pid_t *child)
{
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, mask);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    int error = posix_spawnp(child, arguments[0], NULL, &attributes, arguments, environ);
    posix_spawnattr_destroy(&attributes);

    const char *name = quote_shell_word(arguments[0]);
    bool searched = error == ENOENT && !strchr(arguments[0], '/');
    if (searched && access(arguments[0], X_OK) == 0)
        print_error("cannot run %s: it is not on the PATH. Did you mean ./%s?", name, name);
    else if (error == ENOENT && access(arguments[0], F_OK) == 0 && !searched)
        print_error("cannot run %s: the interpreter or loader that it names is missing.", name);
    else if (error)
        print_error("cannot run %s: %s.", name, searched ? "there is no such program on the PATH" : strerror(error));
    return !error;
}

/* The terminal sends Ctrl-C and Ctrl-\ to the program too, unless it has left the group. A second one would tell many
 * programs not to clean up. */
static bool should_forward_signal(const siginfo_t *info, pid_t child)
{
    bool from_keyboard = info->si_code == SI_KERNEL && (info->si_signo == SIGINT || info->si_signo == SIGQUIT);
    return info->si_signo != SIGCHLD && !(from_keyboard && getpgid(child) == getpgrp());
}

bool launch_and_wait(char *const *arguments, int *wait_status)
{
    sigset_t awaited = get_awaited_signals(), previous_mask;
    signal(SIGCHLD, SIG_DFL); /* if it is ignored, the exit status is thrown away */
    sigprocmask(SIG_BLOCK, &awaited, &previous_mask);
    pid_t child;
    bool started = spawn_program(arguments, &previous_mask, &child);
    siginfo_t info;
    while (started && waitpid(child, wait_status, WNOHANG) == 0)
        if (sigwaitinfo(&awaited, &info) > 0 && should_forward_signal(&info, child))
            kill(child, info.si_signo);

    /* A signal to the whole group may have ended the program before the tool took its own copy. */
    while (sigtimedwait(&awaited, NULL, &(struct timespec){0}) > 0)
        continue;
    sigprocmask(SIG_SETMASK, &previous_mask, NULL);
    return started;
}
