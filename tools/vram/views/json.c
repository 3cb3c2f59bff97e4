#include "views/json.h"

#include "base/text.h"
#include "event.h"
#include "util/memory.h"

#include <stdlib.h>
#include <string.h>

json_object *json_text(const char *raw)
{
    if (!raw)
        return NULL;
    char *text = allocate_zeroed(strlen(raw) + 1, strlen("\\xNN"));
    for (char *end = text; *raw;) {
        uint32_t code;
        size_t length = vram_decode_utf8(raw, &code);
        if (length)
            end = mempcpy(end, raw, length);
        else
            end += sprintf(end, "\\x%02X", (unsigned char)*raw);
        raw += vram_max(length, 1);
    }
    json_object *value = json_object_new_string(text);
    free(text);
    return value;
}

json_object *json_number(uint64_t number)
{
    return number == UNKNOWN ? NULL : json_object_new_uint64(number);
}

void json_put(json_object *object, const char *key, json_object *value)
{
    if (!object || json_object_object_add_ex(object, key, value, JSON_C_OBJECT_KEY_IS_CONSTANT) != 0)
        exit_out_of_memory();
}

void json_push(json_object *array, json_object *value)
{
    if (!array || json_object_array_add(array, value) != 0)
        exit_out_of_memory();
}

void json_put_text(json_object *object, const char *key, const char *raw)
{
    json_put(object, key, json_text(raw));
}

void json_put_number(json_object *object, const char *key, uint64_t number)
{
    json_put(object, key, json_number(number));
}

void json_put_bool(json_object *object, const char *key, bool value)
{
    json_put(object, key, json_object_new_boolean(value));
}

json_object *json_put_array(json_object *object, const char *key)
{
    json_object *array = json_object_new_array();
    json_put(object, key, array);
    return array;
}

json_object *json_put_object(json_object *object, const char *key)
{
    json_object *child = json_object_new_object();
    json_put(object, key, child);
    return child;
}

json_object *json_push_object(json_object *array)
{
    json_object *child = json_object_new_object();
    json_push(array, child);
    return child;
}

static const char *serialize_json(json_object *value, enum json_layout layout)
{
    int spacing = layout == JSON_INDENTED ? JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED : JSON_C_TO_STRING_PLAIN;
    const char *text = json_object_to_json_string_ext(value, spacing | JSON_C_TO_STRING_NOSLASHESCAPE);
    if (!text)
        exit_out_of_memory();
    return text;
}

static void write_escaped(FILE *stream, const char *text, const char *line_end)
{
    while (*text) {
        const char *run = text;
        for (size_t length; *text != '<' && (length = vram_get_printable_length(text));)
            text += length;
        fwrite(run, 1, (size_t)(text - run), stream);
        if (*text == '\n') {
            fputs(line_end, stream);
            text++;
        } else if (*text) {
            uint32_t code;
            text += vram_max(vram_decode_utf8(text, &code), 1);
            if (code > 0xFFFF) /* a surrogate pair */
                fprintf(stream, "\\u%04x\\u%04x", 0xD7C0 + (code >> 10), 0xDC00 + (code & 0x3FF));
            else
                fprintf(stream, "\\u%04x", code);
        }
    }
}

void json_write(FILE *stream, json_object *value, enum json_layout layout)
{
    write_escaped(stream, serialize_json(value, layout), "\n");
    if (layout == JSON_INDENTED)
        fputc('\n', stream);
    json_object_put(value);
}

void json_write_with_list(FILE *stream, const struct json_list *list, json_object *rest)
{
    fprintf(stream, "{\n  \"%s\": [", list->key);
    for (size_t i = 0; i < list->count; i++) {
        json_object *item = list->make_item(list->context, i);
        fputs(i ? ",\n    " : "\n    ", stream);
        write_escaped(stream, serialize_json(item, JSON_INDENTED), "\n    ");
        json_object_put(item);
    }
    fputs("\n  ],", stream);
    write_escaped(stream, serialize_json(rest, JSON_INDENTED) + strlen("{"), "\n");
    fputc('\n', stream);
    json_object_put(rest);
}
