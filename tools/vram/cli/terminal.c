#include "cli/terminal.h"

#include "cli/format.h"

#include <locale.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>
#include <wchar.h>

enum { MIN_WIDTH = 60, DEFAULT_WIDTH = 100, MAX_WIDTH = 200, MAX_PARAGRAPH_WIDTH = 110 };

static struct {
    size_t width;
    bool colour;
    bool unicode;
} terminal = {.width = DEFAULT_WIDTH};

const char *get_environment_variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

bool is_terminal(FILE *stream)
{
    const char *kind = get_environment_variable("TERM");
    return isatty(fileno(stream)) && !(kind && strcmp(kind, "dumb") == 0);
}

static size_t measure_width(void)
{
    const char *columns = get_environment_variable("COLUMNS");
    size_t width = columns ? strtoul(columns, NULL, 10) : 0;
    struct winsize window;
    if (!width && ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0)
        width = window.ws_col;
    return width ? width : DEFAULT_WIDTH;
}

/* Containers and batch jobs often name no locale, yet what shows their output reads UTF-8. */
static bool locale_allows_unicode(void)
{
    static const char *const names[] = {"LC_ALL", "LC_CTYPE", "LANG"};
    for (size_t i = 0; i < VRAM_COUNT(names); i++) {
        const char *locale = get_environment_variable(names[i]);
        if (locale)
            return strcasestr(locale, "utf") != NULL;
    }
    return true;
}

void terminal_resize(size_t columns)
{
    terminal.width = vram_min(vram_max(columns, MIN_WIDTH), MAX_WIDTH);
}

void terminal_init(void)
{
    terminal_resize(measure_width());
    terminal.colour = is_terminal(stdout) && !get_environment_variable("NO_COLOR");
    terminal.unicode = locale_allows_unicode();
    setlocale(LC_CTYPE, "C.UTF-8"); /* for wcwidth: logs are UTF-8 in any locale */
}

size_t terminal_get_width(void)
{
    return terminal.width;
}

bool terminal_has_unicode(void)
{
    return terminal.unicode;
}

const char *apply_style(enum style style, const char *text)
{
    static const char *const codes[] = {[STYLE_BOLD] = "1",     [STYLE_DIM] = "2",     [STYLE_BAD] = "1;31",
                                        [STYLE_WARNING] = "33", [STYLE_GOOD] = "1;32", [STYLE_ACCENT] = "36"};
    return terminal.colour && style != STYLE_PLAIN ? format_string("\033[%sm%s\033[0m", codes[style], text) : text;
}

/* Steps over one character or style, and returns its width. */
static size_t skip_character(const char **text)
{
    if (**text == '\033') {
        *text += strcspn(*text, "m");
        *text += **text != '\0';
        return 0;
    }
    size_t length = 1;
    while (((*text)[length] & 0xC0) == 0x80)
        length++;
    wchar_t character;
    mbstate_t state = {0};
    int width = mbrtowc(&character, *text, length, &state) == length ? wcwidth(character) : 1;
    *text += length;
    return width < 0 ? 1 : (size_t)width;
}

static size_t measure_width_between(const char *start, const char *end)
{
    size_t width = 0;
    while (start < end)
        width += skip_character(&start);
    return width;
}

size_t get_display_width(const char *text)
{
    return measure_width_between(text, text + strlen(text));
}

/* What comes before a path, such as its function; or with no path, a quarter of the width. */
static const char *find_head_end(const char *text, size_t max_columns)
{
    const char *separator = strpbrk(text, "/\\");
    const char *limit = separator ? separator : text + strlen(text);
    while (separator && limit > text && limit[-1] != ' ')
        limit--;
    const char *end = text;
    for (size_t width = 0; end < limit && width < max_columns / (separator ? 2 : 4);)
        width += skip_character(&end);
    return end;
}

/* The end is kept, since that is where a path has its file and line. */
const char *elide_text(const char *text, size_t max_columns)
{
    size_t width = get_display_width(text);
    if (width <= max_columns || max_columns < 8)
        return text;
    const char *head_end = find_head_end(text, max_columns);
    const char *tail = head_end;
    for (width += strlen("..."); width > max_columns && *tail;)
        width -= skip_character(&tail);
    const char *whole_name = strchr(tail, '/');
    return format_string("%.*s...%s", (int)(head_end - text), text, whole_name ? whole_name : tail);
}

/* A number is not separated from its unit. */
static const char *find_word_end(const char *word)
{
    const char *end = strchrnul(word, ' ');
    bool is_number = end > word && end[-1] >= '0' && end[-1] <= '9';
    return is_number && *end ? strchrnul(end + 1, ' ') : end;
}

void print_wrapped(FILE *stream, const char *prefix, const char *text)
{
    size_t indent = get_display_width(prefix);
    size_t column = indent;
    fputs(prefix, stream);
    while (*text) {
        const char *end = find_word_end(text);
        size_t width = measure_width_between(text, end);
        if (column > indent && column + 1 + width > vram_min(terminal.width, MAX_PARAGRAPH_WIDTH)) {
            fprintf(stream, "\n%*s", (int)indent, "");
            column = indent;
        } else if (column > indent) {
            fputc(' ', stream);
            column++;
        }
        fwrite(text, 1, (size_t)(end - text), stream);
        column += width;
        text = end + (*end == ' ');
    }
    fputc('\n', stream);
}

void print_error(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("vram: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
}
