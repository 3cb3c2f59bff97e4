/* Free blocks by size: 32 bins for each power of two, under a two-level bitmap, so that every step is constant time. */
#pragma once

#include "base/compiler.h"
#include "heap/block.h"

#include <float.h>

enum { VRAM_BIN_STEP_BITS = 5, VRAM_BIN_WORDS = 20, VRAM_BIN_COUNT = 64 * VRAM_BIN_WORDS, VRAM_NO_BIN = 0 };

struct vram_bins {
    uint64_t nonempty_words;
    uint64_t words[VRAM_BIN_WORDS];
    struct vram_block *heads[VRAM_BIN_COUNT];
};

/* A double's exponent and leading bits are exactly this scale, and it represents every block's size exactly. */
VRAM_INLINE unsigned vram_to_log_scale(size_t bytes)
{
    union {
        double value;
        uint64_t bits;
    } size = {(double)(int64_t)bytes};
    return (unsigned)(size.bits >> (DBL_MANT_DIG - 1 - VRAM_BIN_STEP_BITS));
}

VRAM_INLINE unsigned vram_get_bin(size_t bytes)
{
    return vram_to_log_scale(bytes) - vram_to_log_scale(VRAM_GRANULE) + 1;
}

/* The first bin past `bin` that has a block, or VRAM_NO_BIN. */
VRAM_INLINE unsigned vram_bins_find_above(const struct vram_bins *bins, unsigned bin)
{
    unsigned word = bin / 64;
    uint64_t bits = bins->words[word] & (~UINT64_C(1) << bin % 64);
    if (!bits) {
        uint64_t words = bins->nonempty_words & (~UINT64_C(1) << word);
        if (!words)
            return VRAM_NO_BIN;
        word = (unsigned)__builtin_ctzll(words);
        bits = bins->words[word];
    }
    return word * 64 + (unsigned)__builtin_ctzll(bits);
}

/* Likewise, the last before `bin`, which may be VRAM_BIN_COUNT. */
static inline unsigned vram_bins_find_below(const struct vram_bins *bins, unsigned bin)
{
    unsigned word = bin / 64;
    uint64_t bits = bin % 64 ? bins->words[word] & ((UINT64_C(1) << bin % 64) - 1) : 0;
    if (!bits) {
        uint64_t words = bins->nonempty_words & ((UINT64_C(1) << word) - 1);
        if (!words)
            return VRAM_NO_BIN;
        word = 63 - (unsigned)__builtin_clzll(words);
        bits = bins->words[word];
    }
    return word * 64 + 63 - (unsigned)__builtin_clzll(bits);
}

/* The smallest of a bin's first few blocks that fits. */
VRAM_INLINE struct vram_block *vram_find_best_fit(struct vram_block *block, size_t bytes)
{
    enum { MAX_CANDIDATES = 4 };
    if (!block || block->bytes == bytes)
        return block;
    struct vram_block *best = NULL;
    size_t best_excess = VRAM_BLOCK_MAX_BYTES;
    for (int count = 0; block && count < MAX_CANDIDATES; block = block->next, count++) {
        size_t excess = block->bytes - bytes; /* wraps if it is too short */
        if (excess < best_excess) {
            best = block;
            best_excess = excess;
        }
    }
    return best;
}

/* Constant time, so it can miss a block deep in the request's own bin. */
VRAM_INLINE struct vram_block *vram_bins_find(const struct vram_bins *bins, size_t bytes)
{
    unsigned bin = vram_get_bin(bytes);
    struct vram_block *block = vram_find_best_fit(bins->heads[bin], bytes);
    return block ? block : vram_find_best_fit(bins->heads[vram_bins_find_above(bins, bin)], bytes);
}

VRAM_INLINE void vram_bins_add(struct vram_bins *bins, struct vram_block *block)
{
    unsigned bin = vram_get_bin(block->bytes);
    struct vram_block *head = bins->heads[bin];
    block->bin = bin;
    block->state = VRAM_BLOCK_FREE;
    block->prev = NULL;
    block->next = head;
    bins->heads[bin] = block;
    if (head) {
        head->prev = block;
    } else {
        bins->words[bin / 64] |= UINT64_C(1) << bin % 64;
        bins->nonempty_words |= UINT64_C(1) << bin / 64;
    }
}

VRAM_INLINE void vram_bins_remove(struct vram_bins *bins, struct vram_block *block)
{
    unsigned bin = block->bin;
    if (block->next)
        block->next->prev = block->prev;
    if (block->prev) {
        block->prev->next = block->next;
    } else if (!(bins->heads[bin] = block->next)) {
        bins->words[bin / 64] &= ~(UINT64_C(1) << bin % 64);
        if (!bins->words[bin / 64])
            bins->nonempty_words &= ~(UINT64_C(1) << bin / 64);
    }
}
