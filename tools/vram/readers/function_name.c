#include "readers/function_name.h"

#include "readers/intern.h"
#include "util/memory.h"

#include <ctype.h>
#include <string.h>

#define ANONYMOUS_NAMESPACE "(anonymous namespace)::"

/* The length of "operator()", "operator<<" or "operator new" at `text`, or 0. */
static size_t measure_operator(const char *text)
{
    size_t length = strlen("operator");
    if (strncmp(text, "operator", length) != 0)
        return 0;
    if (strncmp(text + length, "()", 2) == 0)
        return length + 2;
    if (text[length] == ' ')
        return length + strcspn(text + length, "(<");
    size_t symbol_length = strspn(text + length, "<>=!+-*/%&|^~[],");
    return symbol_length ? length + symbol_length + (text[length + symbol_length] == ' ') : 0;
}

/* `text` is at an opening bracket. Returns the position after its partner. */
static const char *skip_brackets(const char *text)
{
    size_t depth = 0;
    do
        depth += (strchr("<([{", *text) != NULL) - (size_t)(strchr(">)]}", *text) != NULL);
    while (*++text && depth);
    return text;
}

const char *shorten_function_name(const char *function)
{
    size_t bracket = strcspn(function, "<(");
    if (!function[bracket] || !(isalpha((unsigned char)function[0]) || strchr("_(", function[0])) ||
        memchr(function, '.', bracket))
        return function;
    char *name = allocate_zeroed(strlen(function) + 1, 1), *end = name;
    for (const char *at = function; *at;) {
        size_t operator_length = end == name || end[-1] == ':' ? measure_operator(at) : 0;
        if (operator_length) {
            end = mempcpy(end, at, operator_length - (at[operator_length - 1] == ' '));
            at += operator_length;
        } else if (strncmp(at, ANONYMOUS_NAMESPACE, strlen(ANONYMOUS_NAMESPACE)) == 0) {
            at += strlen(ANONYMOUS_NAMESPACE);
        } else if (strchr("<([{", *at)) {
            end = strncmp(at, "{lambda", strlen("{lambda")) == 0 ? mempcpy(end, "lambda", strlen("lambda")) : end;
            at = skip_brackets(at);
        } else if (*at != ' ') {
            *end++ = *at++;
        } else if (end > name && strchr(")]", at[-1])) {
            at += strcspn(at, ":"); /* qualifiers, after which a local class's or lambda's name may follow */
        } else {
            end = name; /* the return type */
            at++;
        }
    }
    *end = '\0';
    const char *interned = intern_and_free(name);
    return *interned ? interned : function;
}
