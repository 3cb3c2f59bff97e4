#include "watch/screen.h"

#include "cli/terminal.h"
#include "util/memory.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

enum { DEFAULT_ROWS = 24, DEFAULT_COLUMNS = 80 };

static const char enter_sequence[] = "\033[?1049h\033[?25l\033[?7l"; /* the other screen, no cursor, no wrapping */
static const char restore_sequence[] = "\033[?7h\033[?25h\033[?1049l";

static struct termios saved_modes;
static bool has_keyboard;
static volatile sig_atomic_t is_active, is_stale;
static char input_buffer[64]; /* and not yet handled */

/* This and screen_give_back are safe in a signal handler. */
static void enter_screen(void)
{
    struct termios modes = saved_modes;
    modes.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
    modes.c_cc[VMIN] = 1;
    modes.c_cc[VTIME] = 0;
    if (has_keyboard)
        tcsetattr(STDIN_FILENO, TCSANOW, &modes);
    is_active = write(STDOUT_FILENO, enter_sequence, sizeof enter_sequence - 1) > 0;
}

void screen_restore(void)
{
    if (!is_active)
        return;
    if (has_keyboard)
        tcsetattr(STDIN_FILENO, TCSANOW, &saved_modes);
    is_active = write(STDOUT_FILENO, restore_sequence, sizeof restore_sequence - 1) < 0;
}

static void on_signal(int number)
{
    int saved_errno = errno;
    if (number == SIGTSTP) {
        screen_restore();
        raise(SIGSTOP);
        enter_screen();
    } else if (number != SIGWINCH) {
        screen_restore();
        signal(number, SIG_DFL);
        raise(number);
    }
    is_stale = true;
    errno = saved_errno;
}

void screen_enter(void)
{
    static const int signals[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGWINCH};
    has_keyboard = tcgetattr(STDIN_FILENO, &saved_modes) == 0;
    for (size_t i = 0; i < VRAM_COUNT(signals); i++) {
        struct sigaction old, action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
        if (sigaction(signals[i], NULL, &old) == 0 && old.sa_handler == SIG_DFL)
            sigaction(signals[i], &action, NULL);
    }
    atexit(screen_restore);
    enter_screen();
}

/* The views print on standard output, which glibc lets a program replace. The caller frees the text. */
static char *capture_output(void (*draw)(void *context, size_t rows), void *context, size_t rows)
{
    char *text;
    size_t length;
    FILE *real = stdout;
    if (!(stdout = open_memstream(&text, &length)))
        exit_out_of_memory();
    draw(context, rows);
    bool whole = fclose(stdout) == 0;
    stdout = real;
    if (!whole)
        exit_out_of_memory();
    return text;
}

/* Each row is cleared as it is written, so nothing flickers. */
void screen_show(void (*draw)(void *context, size_t rows), void *context, const char *footer)
{
    struct winsize window = {0};
    is_stale = false;
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
    size_t rows = window.ws_row ? window.ws_row : DEFAULT_ROWS;
    terminal_resize(window.ws_col ? window.ws_col : DEFAULT_COLUMNS);
    char *text = capture_output(draw, context, rows - 1), *frame = allocate_formatted("\033[H");
    const char *line = text;
    for (size_t row = 1; row <= rows; row++) {
        size_t length = strcspn(line = row < rows ? line : footer, "\n");
        char *longer = allocate_formatted("%s\033[K%.*s%s", frame, (int)length, line, row < rows ? "\r\n" : "");
        free(frame);
        frame = longer;
        line += length + (line[length] != '\0');
    }
    for (size_t done = 0, length = strlen(frame); done < length;) {
        ssize_t count = write(STDOUT_FILENO, frame + done, length - done);
        done = count > 0 ? done + (size_t)count : length;
    }
    free(frame);
    free(text);
}

static enum key pop_key(void)
{
    static const struct {
        const char *text;
        enum key key;
    } keys[] = {{"q", KEY_QUIT},      {"k", KEY_UP},
                {"\033[A", KEY_UP},   {"\033OA", KEY_UP},
                {"j", KEY_DOWN},      {"\033[B", KEY_DOWN},
                {"\033OB", KEY_DOWN}, {"\033[5~", KEY_PAGE_UP},
                {"a", KEY_AUTOMATIC}, {"\033[6~", KEY_PAGE_DOWN},
                {"\f", KEY_REDRAW}};
    size_t i = 0;
    while (i < VRAM_COUNT(keys) && strncmp(input_buffer, keys[i].text, strlen(keys[i].text)) != 0)
        i++;
    size_t length = i < VRAM_COUNT(keys) ? strlen(keys[i].text) : 1;
    memmove(input_buffer, input_buffer + length, strlen(input_buffer + length) + 1);
    return i < VRAM_COUNT(keys) ? keys[i].key : KEY_REDRAW;
}

enum key screen_wait(int milliseconds)
{
    struct pollfd watched[] = {{has_keyboard ? STDIN_FILENO : -1, POLLIN, 0}, {STDOUT_FILENO, 0, 0}};
    if (!*input_buffer && !is_stale && poll(watched, VRAM_COUNT(watched), milliseconds) > 0) {
        ssize_t count = watched[0].revents ? read(STDIN_FILENO, input_buffer, sizeof input_buffer - 1) : 0;
        if (count <= 0)
            return KEY_QUIT; /* the terminal has gone */
        input_buffer[count] = '\0';
    }
    return *input_buffer ? pop_key() : is_stale ? KEY_REDRAW : NO_KEY;
}
