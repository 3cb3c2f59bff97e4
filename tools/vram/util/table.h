/* uthash as the tool uses it. */
#pragma once

#include "base/hash_load.h"
#include "util/memory.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* 8 bytes at a time. It must look random: uthash grows a table when some chain is long, so an even spread makes every
 * chain long. */
static inline unsigned hash_words(const void *key, size_t bytes)
{
    uint64_t hash = 0;
    for (size_t at = 0; at < bytes; at += sizeof hash) {
        uint64_t word = 0;
        if (bytes - at >= sizeof word)
            memcpy(&word, (const char *)key + at, sizeof word);
        else
            for (size_t i = at; i < bytes; i++)
                word = word << 8 | ((const unsigned char *)key)[i];
        hash = (hash ^ word) * 0x9E3779B97F4A7C15;
        hash ^= hash >> 32;
    }
    return (unsigned)((hash * 0x9E3779B97F4A7C15) >> 32);
}

#define HASH_FUNCTION(key, bytes, hash) ((hash) = hash_words(key, bytes))
#undef uthash_fatal
#define uthash_fatal(message) exit_out_of_memory()
#include <uthash.h>

/* Empties a table and passes each item to `release`. */
#define TABLE_CLEAR(table, release) \
    do { \
        __typeof__(table) item_ = (table); \
        HASH_CLEAR(hh, table); \
        while (item_) { \
            __typeof__(table) next_ = item_->hh.next; \
            release(item_); \
            item_ = next_; \
        } \
    } while (0)
