/* For the tables of the library and the tool, which configure uthash differently. */
#pragma once

/* uthash grows a table only once a chain has ten entries, and each of those is a cache miss. After an add, this keeps
 * the load factor under 1/2. If the host is out of memory, the table keeps its size. */
#define VRAM_HASH_LIMIT_LOAD(head) \
    do { \
        int is_out_of_memory = 0; \
        if (HASH_COUNT(head) > (head)->hh.tbl->num_buckets / 2) \
            HASH_EXPAND_BUCKETS(hh, (head)->hh.tbl, is_out_of_memory); \
        (void)is_out_of_memory; \
    } while (0)
