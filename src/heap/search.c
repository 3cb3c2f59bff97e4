/* The searches that take longer than vram_heap_find. */
#include "heap/heap.h"

static struct vram_block *get_next_larger(const struct vram_bins *bins, const struct vram_block *block)
{
    return block->next ? block->next : bins->heads[vram_bins_find_above(bins, block->bin)];
}

/* Starts with the largest if `block` is NULL. */
static struct vram_block *get_next_smaller(const struct vram_bins *bins, const struct vram_block *block)
{
    if (block && block->next)
        return block->next;
    return bins->heads[vram_bins_find_below(bins, block ? block->bin : VRAM_BIN_COUNT)];
}

struct search {
    const struct vram_search_params *params;
    enum vram_wait max_wait;
    int steps_left;
    struct vram_block *best;
    enum vram_wait best_wait;
    size_t best_bytes;
};

/* Prefers the cheaper wait, and then the better fit. */
static void add_candidate(struct search *search, struct vram_block *block, size_t bytes, enum vram_wait wait)
{
    if (!search->best || wait < search->best_wait || (wait == search->best_wait && bytes < search->best_bytes)) {
        search->best = block;
        search->best_wait = wait;
        search->best_bytes = bytes;
    }
}

/* The request's bytes, and those before the aligned address. */
static size_t get_required_bytes(const struct vram_block *block, const struct vram_search_params *params)
{
    return vram_get_aligned_address(block, params) - block->address + params->bytes;
}

static void search_single_blocks(struct search *search, const struct vram_free_list *list)
{
    const struct vram_search_params *params = search->params;
    const struct vram_bins *bins = &list->classes[params->size_class];
    struct vram_block *block = bins->heads[vram_bins_find_above(bins, vram_get_bin(params->bytes) - 1)];
    for (int steps = 0;
         block && (block->bytes < get_required_bytes(block, params) || !vram_is_region_allowed(block, params)); steps++)
        block = steps < VRAM_MAX_SEARCH_STEPS ? get_next_larger(bins, block)
                                              : bins->heads[vram_bins_find_above(bins, block->bin)];
    if (block)
        add_candidate(search, block, block->bytes, vram_get_required_wait(list, params));
}

/* Clean blocks are never adjacent, so every run has a pending block first or second, and is measured from that one. */
static void measure_run(struct search *search, struct vram_block *first)
{
    const struct vram_search_params *params = search->params;
    if (vram_is_usable(first->before, params, search->max_wait) && first->before->list->stream == VRAM_NO_STREAM)
        first = first->before;
    if (vram_is_usable(first->before, params, search->max_wait) || !vram_is_region_allowed(first, params))
        return;
    size_t bytes = 0;
    enum vram_wait wait = VRAM_WAIT_NONE;
    for (const struct vram_block *block = first; bytes < get_required_bytes(first, params); block = block->after) {
        if (!vram_is_usable(block, params, search->max_wait) || (block != first && search->steps_left-- <= 0))
            return;
        bytes += block->bytes;
        wait = vram_max(wait, vram_get_required_wait(block->list, params));
    }
    add_candidate(search, first, bytes, wait);
}

/* A run is a sequence of free neighbours on different lists. */
static void search_runs(struct search *search, const struct vram_free_list *list)
{
    const struct vram_bins *bins = &list->classes[search->params->size_class];
    for (struct vram_block *block = NULL; (block = get_next_smaller(bins, block)) && search->steps_left-- > 0;)
        measure_run(search, block);
}

static void search_pending_lists(struct search *search, const struct vram_heap *heap,
                                 void (*search_list)(struct search *search, const struct vram_free_list *list))
{
    enum { MAX_LISTS_WITH_CANDIDATE = 16 };
    const struct vram_free_list *stream_list = search->params->stream_list;
    if (stream_list != &heap->clean)
        search_list(search, stream_list);
    if (search->max_wait == VRAM_WAIT_NONE)
        return;
    int list_count = 0;
    for (const struct vram_free_list *list = heap->pending_lists;
         list && !(search->best && list_count >= MAX_LISTS_WITH_CANDIDATE); list = list->next, list_count++) {
        if (list != stream_list && vram_get_required_wait(list, search->params) <= search->max_wait)
            search_list(search, list);
    }
}

struct vram_block *vram_heap_search(const struct vram_heap *heap, const struct vram_search_params *params,
                                    enum vram_wait max_wait)
{
    struct search search = {.params = params, .max_wait = max_wait, .steps_left = VRAM_MAX_SEARCH_STEPS};
    search_single_blocks(&search, &heap->clean);
    search_pending_lists(&search, heap, search_single_blocks);
    if (!search.best)
        search_pending_lists(&search, heap, search_runs);
    return search.best;
}

static bool is_free_or_cached(const struct vram_block *block)
{
    return block && (block->state == VRAM_BLOCK_FREE || block->state == VRAM_BLOCK_CACHED);
}

static size_t measure_run_around(const struct vram_block *block, int *steps_left)
{
    size_t bytes = block->bytes;
    for (const struct vram_block *other = block->before; is_free_or_cached(other) && --*steps_left > 0;
         other = other->before)
        bytes += other->bytes;
    for (const struct vram_block *other = block->after; is_free_or_cached(other) && --*steps_left > 0;
         other = other->after)
        bytes += other->bytes;
    return bytes;
}

static size_t find_largest_run(const struct vram_free_list *list, int *steps_left)
{
    size_t largest_bytes = 0;
    for (const struct vram_bins *bins = list->classes; bins < list->classes + VRAM_CLASS_COUNT; bins++) {
        for (const struct vram_block *block = NULL; (block = get_next_smaller(bins, block));) {
            largest_bytes = vram_max(largest_bytes, measure_run_around(block, steps_left));
            if (--*steps_left <= 0)
                break;
        }
    }
    return largest_bytes;
}

size_t vram_heap_find_largest_free_bytes(const struct vram_heap *heap)
{
    int steps_left = VRAM_MAX_SEARCH_STEPS;
    size_t largest_bytes = 0;
    for (const struct vram_free_list *list = heap->pending_lists; list; list = list->next)
        largest_bytes = vram_max(largest_bytes, find_largest_run(list, &steps_left));
    steps_left = VRAM_MAX_SEARCH_STEPS;
    largest_bytes = vram_max(largest_bytes, find_largest_run(&heap->clean, &steps_left));
    steps_left = VRAM_MAX_SEARCH_STEPS;
    for (unsigned bucket = 0; bucket < VRAM_CACHE_BUCKET_COUNT; bucket++) {
        for (const struct vram_block *block = heap->cache[bucket]; block; block = block->next)
            largest_bytes = vram_max(largest_bytes, measure_run_around(block, &steps_left));
    }
    return largest_bytes;
}
