#include "runtime/shared_pages.h"

#include "base/hash.h"
#include "memory/limit.h"

#include <stdlib.h>

struct page {
    uint64_t key; /* its address, plus the ordinal */
    size_t allocation_count;
    UT_hash_handle hh;
};

static struct page *pages;

static uint64_t get_page_key(int ordinal, uint64_t address)
{
    return address - address % VRAM_DRIVER_PAGE_BYTES + (uint64_t)ordinal;
}

static struct page *find_page(uint64_t key)
{
    struct page *page;
    // NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): it cannot follow a number read as bytes
    HASH_FIND(hh, pages, &key, sizeof key, page);
    return page;
}

bool vram_retain_shared_page(int ordinal, uint64_t address)
{
    struct page *page = find_page(get_page_key(ordinal, address));
    if (page) {
        page->allocation_count++;
        vram_limit_uncharge(vram_limit_find(ordinal), VRAM_DRIVER_PAGE_BYTES);
        return true;
    }
    if (!(page = malloc(sizeof *page)))
        return false;
    *page = (struct page){.key = get_page_key(ordinal, address), .allocation_count = 1};
    HASH_ADD(hh, pages, key, sizeof page->key, page);
    if (page->hh.tbl)
        return true;
    free(page);
    return false;
}

void vram_release_shared_page(int ordinal, uint64_t address)
{
    struct page *page = find_page(get_page_key(ordinal, address));
    if (--page->allocation_count)
        return;
    HASH_DEL(pages, page);
    free(page);
    vram_limit_uncharge(vram_limit_find(ordinal), VRAM_DRIVER_PAGE_BYTES);
}
