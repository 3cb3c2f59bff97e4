/* Replaces symbols.c in a build without libdw. */
#include "readers/symbols/symbols.h"

struct symbols *symbols_new(void)
{
    return NULL;
}

void symbols_free(struct symbols *symbols)
{
    (void)symbols;
}

struct binary *find_binary(struct symbols *symbols, const char *path)
{
    (void)symbols;
    (void)path;
    return NULL;
}

struct symbol_list find_symbols_at(struct binary *binary, uint64_t return_offset)
{
    (void)binary;
    (void)return_offset;
    return (struct symbol_list){0};
}
