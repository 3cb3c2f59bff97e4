/* Reads a Python pickle as plain data. It knows no class, function or module, so it can execute nothing. */
#pragma once

#include "readers/bytes/source.h"

enum value_kind { VALUE_OTHER, VALUE_NUMBER, VALUE_TEXT, VALUE_LIST, VALUE_DICT };

/* Values may be shared, and a list may hold itself. */
struct value {
    enum value_kind kind; /* a tuple is a list; None, floats, bytes and integers beyond 64 bits are "other" */
    uint16_t depth;
    bool visited; /* for the caller */
    union {
        uint64_t number;
        const char *text;     /* interned */
        struct value **items; /* of a dict: a key, its value, the next key ... */
    };
    size_t count;
    void *note; /* for the caller, who may meet the value again. It is freed with the pickle */
    struct value *older;
};

struct pickle {
    struct value *root;
    struct value *newest;
};

bool is_pickle(const struct source *source);

/* False if the input is rejected. Clear the pickle either way. */
bool read_pickle(struct source *source, struct pickle *pickle);
void pickle_clear(struct pickle *pickle);

/* These take any value, or NULL, and give NULL or UNKNOWN unless it is a dict that has such a member. */
struct value *get_member(const struct value *dict, const char *key, enum value_kind kind);
uint64_t get_number_member(const struct value *dict, const char *key);
const char *get_text_member(const struct value *dict, const char *key);
