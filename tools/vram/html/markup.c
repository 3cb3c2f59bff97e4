#include "html/markup.h"

#include "cli/format.h"
#include "cli/terminal.h"
#include "event.h"

#include <stdarg.h>
#include <string.h>

enum { MAX_TEXT_COLUMNS = 600, MAX_BYTES_PER_COLUMN = 4 };

const char *clip_text(const char *text, size_t max_columns)
{
    /* Combining marks take no columns, so there could still be any number of them. */
    text = elide_text(text, max_columns);
    size_t length = strnlen(text, MAX_BYTES_PER_COLUMN * max_columns);
    while ((text[length] & 0xC0) == 0x80 && length)
        length--;
    return text[length] ? format_string("%.*s...", (int)length, text) : text;
}

static void write_text(FILE *out, const char *text)
{
    for (text = clip_text(text, MAX_TEXT_COLUMNS); *text; text++) {
        if (strchr("<>&\"'", *text))
            fprintf(out, "&#%d;", *text);
        else
            fputc(*text, out);
    }
}

void html(FILE *out, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    for (const char *at = format; *at; at++) {
        if (*at != '%' || *++at == '%')
            fputc(*at, out);
        else if (*at == 's')
            write_text(out, va_arg(arguments, const char *));
        else if (*at == 'd')
            fprintf(out, "%d", va_arg(arguments, int));
        else if (*at == 'g')
            fprintf(out, "%.4g", va_arg(arguments, double));
        else if (*at++ == 'z')
            fprintf(out, "%zu", va_arg(arguments, size_t));
    }
    va_end(arguments);
}

void open_card(FILE *out, const char *title, const char *explanation)
{
    html(out, "<section class=\"card\"><div class=\"heading\"><h3>%s</h3><p>%s</p></div>\n", title, explanation);
}

void write_omitted_count(FILE *out, size_t count, const char *noun)
{
    if (count)
        html(out, "<p class=\"aside\">Left out to keep the page small: %s.</p>\n", format_quantity(count, noun));
}

void open_table(FILE *out, const char *kind, const char *const *headings)
{
    html(out, "<div class=\"scroller\" tabindex=\"0\"><table class=\"%s\"><thead><tr>", kind);
    for (; *headings; headings++) {
        if (**headings == '>')
            html(out, "<th class=\"figure\">%s</th>", *headings + 1);
        else
            html(out, "<th>%s</th>", *headings);
    }
    html(out, "</tr></thead><tbody>\n");
}

void close_table(FILE *out, size_t omitted_row_count, const char *noun)
{
    html(out, "</tbody></table></div>\n");
    write_omitted_count(out, omitted_row_count, noun);
}

void write_number_cell(FILE *out, uint64_t metric, const char *(*text_of)(uint64_t))
{
    if (metric == UNKNOWN)
        html(out, "<td class=\"figure\"></td>");
    else
        html(out, "<td class=\"figure\" data-value=\"%zu\">%s</td>", metric, metric ? text_of(metric) : "\u2013");
}

void write_bar_cell(FILE *out, uint64_t metric, uint64_t most, const char *(*text_of)(uint64_t))
{
    html(out, "<td class=\"figure\" data-value=\"%zu\">%s<i class=\"bar\" style=\"--part:%g%%\"></i></td>", metric,
         metric ? text_of(metric) : "\u2013", get_percent(metric, most));
}
