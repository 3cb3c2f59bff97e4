#include "readers/lines/sanitize.h"

#include "readers/lines/format.h"

#include <inttypes.h>
#include <json.h>

/* Spaces and invisible characters of Unicode, and the entities that escape HTML. */
static const struct web_form {
    const char *encoded;
    char decoded; /* 0 for nothing */
} web_forms[] = {
    {"\xC2\xA0", ' '},   {"\xE2\x80\xAF", ' '}, {"\xE2\x80\x89", ' '}, {"\xE2\x80\x87", ' '}, {"\xE2\x80\x8B", 0},
    {"\xE2\x80\x8E", 0}, {"\xE2\x81\xA0", 0},   {"\xEF\xBB\xBF", 0},   {"\xC2\xAD", 0},       {"&nbsp;", ' '},
    {"&#160;", ' '},     {"&lt;", '<'},         {"&#60;", '<'},        {"&gt;", '>'},         {"&#62;", '>'},
    {"&quot;", '"'},     {"&#39;", '\''},       {"&#x27;", '\''},      {"&amp;", '&'},
};

static void truncate_line(struct line *line, const char *end)
{
    line->length = (size_t)(end - line->text);
    line->text[line->length] = '\0';
}

/* "\x1B[01;31m", a colour, or "\x1B]0;job\a", a window title. */
static const char *skip_escape_sequence(const char *text, const char *end)
{
    const char *at = text + 1;
    if (skip_literal(&at, "[")) {
        at += strspn(at, "0123456789;:?<=>! ");
    } else if (skip_literal(&at, "]")) {
        at += strcspn(at, "\a\x1B");
        at += *at == '\x1B';
    } else {
        at += strspn(at, "()#");
    }
    return at < end ? at + 1 : end;
}

/* The log escapes every control character, so none of these is a user's text. */
static void remove_control_characters(struct line *line)
{
    const char *end = line->text + line->length;
    char *output = line->text;
    for (const char *at = line->text; at < end;) {
        if (*at == '\x1B')
            at = skip_escape_sequence(at, end);
        else if ((unsigned char)*at < ' ' && *at != '\t')
            at++;
        else
            *output++ = *at++;
    }
    truncate_line(line, output);
}

static const struct web_form *match_web_form(const char *text)
{
    for (size_t i = 0; (*text == '&' || *text & 0x80) && i < VRAM_COUNT(web_forms); i++)
        if (starts_with(text, web_forms[i].encoded))
            return &web_forms[i];
    return NULL;
}

/* Where a line of libvram's log starts to hold users' text, or else its end. */
static const char *find_user_text(const char *text)
{
    static const char *const keys[] = {
        "; Tag = ", "; Site = ", "; Name = ", "; Stack = ", "; Host = ", "; Path = ", "; Frame = ", NULL};
    for (text = strchrnul(text, ';'); *text; text = strchrnul(text + 1, ';'))
        if (skip_any_pattern(&text, keys))
            break;
    return text;
}

/* Closing tags and <br>. An opening tag before an event is a line prefix like any other. */
static void remove_trailing_markup(struct line *line)
{
    const char *tag;
    while (line->length && line->text[line->length - 1] == '>' && (tag = memrchr(line->text, '<', line->length)) &&
           (tag[1] == '/' || starts_with(tag, "<br")))
        truncate_line(line, tag);
}

/* A user's tag may hold anything that a web page does, so only the log's own text is evidence of one:
 * "Matrix&lt;float&gt;" is, and "; Tag = a&lt;b" is not. */
static void decode_web_text(struct sanitizer *sanitizer, struct line *line)
{
    const char *user_text = find_user_text(line->text);
    const char *first_form = line->text;
    while (first_form < user_text && !match_web_form(first_form))
        first_form++;
    sanitizer->is_web_text |= first_form < user_text && strstr(line->text, "DeviceId");
    if (!sanitizer->is_web_text && *user_text && first_form == user_text && line->text[0] != '<')
        return;

    remove_trailing_markup(line);
    char *output = line->text;
    for (const char *at = line->text; *at;) {
        const struct web_form *form = match_web_form(at);
        if (!form)
            *output++ = *at;
        else if (form->decoded)
            *output++ = form->decoded;
        at += form ? strlen(form->encoded) : 1;
    }
    truncate_line(line, output);
}

/* The message is the member that holds an event, or else Docker's "log". */
static json_object *find_json_message(json_object *object)
{
    json_object_object_foreach(object, key, value)
    {
        if (json_object_is_type(value, json_type_string) &&
            (strcmp(key, "log") == 0 || detect_line_format(json_object_get_string(value))))
            return value;
    }
    return NULL;
}

/* Turns {"log":"Freed ...\n","stream":"stderr"} into "stderr Freed ...": the other members become a line prefix. */
static void unwrap_json(struct sanitizer *sanitizer, struct line *line)
{
    const char *start = strstr(line->text, "{\"");
    json_object *object = start && start < find_user_text(line->text) ? json_tokener_parse(start) : NULL;
    json_object *message = object ? find_json_message(object) : NULL;
    if (message) {
        struct buffer *unwrapped = &sanitizer->unwrapped;
        unwrapped->length = 0;
        buffer_append(unwrapped, line->text, (size_t)(start - line->text));
        json_object_object_foreach(object, key, value)
        {
            (void)key;
            if (value && value != message) {
                buffer_append(unwrapped, json_object_get_string(value), strlen(json_object_get_string(value)));
                buffer_append(unwrapped, " | ", 3);
            }
        }
        buffer_append(unwrapped, json_object_get_string(message), (size_t)json_object_get_string_len(message));
        line->text = unwrapped->text;
        line->length = unwrapped->length;
        remove_control_characters(line);
    }
    json_object_put(object);
}

void sanitize_line(struct sanitizer *sanitizer, struct line *line)
{
    if (memmem(line->text, line->length, "\x1F\x8B\b", 3))
        reject_input(sanitizer->input,
                     "gzip data starts in line %" PRIu64 ". Decompress the parts before joining them, or name each as "
                     "a file of its own.",
                     line->number);
    remove_control_characters(line);
    if (starts_with(line->text, "\xEF\xBB\xBF")) {
        line->text += 3;
        line->length -= 3;
    }
    unwrap_json(sanitizer, line);
    decode_web_text(sanitizer, line);
}
