/* Finds the function, file and line of an offset in a module on this machine. It never uses the network. Without libdw
 * it finds nothing. Text is interned. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* What is not known is NULL. */
struct symbol {
    const char *function;
    const char *file;
    uint64_t line;
};

struct symbol_list {
    struct symbol *symbols; /* innermost first: what was inlined, then the function that holds it */
    size_t count;
};

/* The file that is at a module's path today. */
struct binary {
    const char *build_id; /* in hex; NULL if it has none */
    uint64_t modified_us;
};

struct symbols *symbols_new(void);
void symbols_free(struct symbols *symbols);

/* What they give lives as long as `symbols`. */
struct binary *find_binary(struct symbols *symbols, const char *path); /* NULL if it is missing, or no ELF file */
struct symbol_list find_symbols_at(struct binary *binary, uint64_t return_offset);
