/* json-c, made to give valid JSON whatever a log holds. */
#pragma once

#include <json.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

/* Both give null for what is not known. Bytes that are not UTF-8 become the text \xNN. */
json_object *json_text(const char *raw);
json_object *json_number(uint64_t number);

/* Each takes over `value`. `key` must be a constant. */
void json_put(json_object *object, const char *key, json_object *value);
void json_push(json_object *array, json_object *value);

void json_put_text(json_object *object, const char *key, const char *raw);
void json_put_number(json_object *object, const char *key, uint64_t number);
void json_put_bool(json_object *object, const char *key, bool value);
json_object *json_put_array(json_object *object, const char *key);  /* returns the new, empty array */
json_object *json_put_object(json_object *object, const char *key); /* likewise */
json_object *json_push_object(json_object *array);

enum json_layout { JSON_COMPACT, JSON_INDENTED };

/* Writes and releases `value`; only the indented form ends in a newline. Unprintable characters and < are written as
 * \uNNNN, so the text is escaped for a terminal and a <script>. */
void json_write(FILE *stream, json_object *value, enum json_layout layout);

/* An array that is too long to hold whole. Each item is made, written and released in turn. */
struct json_list {
    const char *key;
    size_t count;
    json_object *(*make_item)(const void *context, size_t index);
    const void *context;
};

/* An indented object: the list, and then the keys of `rest`, which must have some. */
void json_write_with_list(FILE *stream, const struct json_list *list, json_object *rest);
