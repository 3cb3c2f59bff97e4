/* With MOCK_RETENTION=1, memory is held as the driver holds it, and not only while it is allocated: small allocations
 * share pages, and the stream-ordered pools and graph memory grow in large steps and shrink only when trimmed. */
#include "allocations.h"

#include <stdlib.h>
#include <utlist.h>

#define POOL_STEP ((size_t)32 << 20)

/* ---- Small allocations */

struct shared_page {
    uintptr_t start;
    size_t used_bytes; /* it is not reused until the page is empty */
    size_t allocation_count;
    int ordinal;
    struct shared_page *prev, *next;
};

static struct shared_page *shared_pages;

uintptr_t allocate_in_shared_page(size_t bytes, int ordinal)
{
    struct shared_page *page = shared_pages;
    while (page && (page->ordinal != ordinal || page->used_bytes + bytes > DRIVER_PAGE))
        page = page->next;
    if (!page) {
        if (!charge(ordinal, DRIVER_PAGE))
            return 0;
        if (!(page = calloc(1, sizeof *page)))
            abort();
        static uintptr_t next_address = (uintptr_t)1 << 60; /* the host never touches device addresses */
        *page = (struct shared_page){.start = next_address += DRIVER_PAGE, .ordinal = ordinal};
        DL_PREPEND(shared_pages, page);
    }
    page->allocation_count++;
    page->used_bytes += round_up(bytes, ALIGNMENT);
    return page->start + page->used_bytes - round_up(bytes, ALIGNMENT);
}

void free_in_shared_page(uintptr_t address)
{
    struct shared_page *page;
    DL_SEARCH_SCALAR(shared_pages, page, start, address - address % DRIVER_PAGE);
    if (--page->allocation_count)
        return;
    uncharge(page->ordinal, DRIVER_PAGE);
    DL_DELETE(shared_pages, page);
    free(page);
}

/* ---- Pools. Memory whose free is only queued can be reused by the same stream, and cannot be trimmed. */

struct pending_free {
    size_t bytes;
    unsigned long long stream_id;
    int slot;
    uint32_t tick;
    struct pending_free *next;
};

/* Forgets the frees that have run, and up to `bytes` of those on `stream`. Returns the bytes that stay pending. */
static size_t reclaim_frees(cudaMemPool_t pool, const struct stream *stream, size_t bytes)
{
    size_t pending_bytes = 0;
    for (struct pending_free **link = &pool->pending_frees, *entry; (entry = *link);) {
        if (is_known_complete(entry->slot, entry->tick)) {
            entry->bytes = 0;
        } else if (stream && entry->stream_id == stream->id) {
            size_t reused_bytes = entry->bytes < bytes ? entry->bytes : bytes;
            entry->bytes -= reused_bytes;
            bytes -= reused_bytes;
        }
        pending_bytes += entry->bytes;
        if (entry->bytes) {
            link = &entry->next;
        } else {
            *link = entry->next;
            free(entry);
        }
    }
    return pending_bytes;
}

bool reserve_in_pool(cudaMemPool_t pool, size_t bytes, const struct stream *stream)
{
    size_t required_bytes = reclaim_frees(pool, stream, bytes) + bytes;
    size_t growth_bytes =
        required_bytes > pool->idle_bytes ? round_up(required_bytes - pool->idle_bytes, POOL_STEP) : 0;
    if (growth_bytes && !pool->is_host && !charge(pool->ordinal, growth_bytes))
        return false;
    pool->idle_bytes += growth_bytes - bytes;
    pool->used_bytes += bytes;
    return true;
}

void return_to_pool(cudaMemPool_t pool, size_t bytes, const struct stream *stream)
{
    pool->used_bytes -= bytes;
    pool->idle_bytes += bytes;
    struct pending_free *entry = stream ? malloc(sizeof *entry) : NULL;
    if (entry) {
        *entry = (struct pending_free){bytes, stream->id, stream->slot, stream->clock.ticks[stream->slot], NULL};
        LL_PREPEND(pool->pending_frees, entry);
    }
}

void trim_pool(cudaMemPool_t pool)
{
    size_t bytes = (pool->idle_bytes - reclaim_frees(pool, NULL, 0)) / POOL_STEP * POOL_STEP;
    pool->idle_bytes -= bytes;
    if (bytes && !pool->is_host)
        uncharge(pool->ordinal, bytes);
}
