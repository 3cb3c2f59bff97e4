#include "heap/heap.h"
#include "support/support.h"

enum { BASE = 0x10000, STREAM_A = VRAM_FIRST_OTHER_STREAM, STREAM_B };

static struct vram_heap heap;
static struct vram_free_list list_a = {.stream = STREAM_A}, list_b = {.stream = STREAM_B};

static void given_region(size_t bytes)
{
    vram_heap_init(&heap, sizeof(struct vram_block));
    heap.pending_lists = &list_a;
    list_a.next = &list_b;
    static struct vram_region region;
    region = (struct vram_region){.base = BASE, .bytes = bytes};
    ck_assert(vram_heap_add_region(&heap, &region));
    vram_heap_free(&heap, region.first, &heap.clean, 0);
}

static void assert_invariants(void)
{
    ck_assert_pstr_eq(vram_heap_check_invariants(&heap), NULL);
}

static struct vram_search_params make_synchronous_params(size_t bytes)
{
    return (struct vram_search_params){.bytes = bytes, .stream = VRAM_ALL_STREAMS, .stream_list = &heap.clean};
}

static struct vram_block *allocate_block(size_t bytes)
{
    struct vram_search_params params = make_synchronous_params(bytes);
    struct vram_block *block = vram_heap_search(&heap, &params, VRAM_WAIT_HOST);
    ck_assert(block && vram_heap_reserve_descriptors(&heap));
    vram_heap_allocate(&heap, block, bytes);
    assert_invariants();
    return block;
}

static void free_block(struct vram_block *block, uint64_t epoch, struct vram_free_list *list)
{
    vram_heap_free(&heap, block, list, epoch);
    assert_invariants();
}

START_TEST(bins_rise_with_size_and_stay_in_range)
{
    unsigned last = VRAM_NO_BIN;
    for (size_t bytes = VRAM_GRANULE; bytes <= VRAM_BLOCK_MAX_BYTES; bytes += vram_round_up(bytes / 70, VRAM_GRANULE)) {
        unsigned bin = vram_get_bin(bytes);
        ck_assert(bin != VRAM_NO_BIN && bin >= last && (bytes <= 16 * KIB || bin <= last + 1));
        last = bin;
    }
    ck_assert_uint_lt(vram_get_bin(VRAM_BLOCK_MAX_BYTES), VRAM_BIN_COUNT);
}
END_TEST

START_TEST(freed_neighbours_merge_and_join_clean_ones_once_finished)
{
    given_region(MIB);
    struct vram_block *first = allocate_block(KIB);
    struct vram_block *second = allocate_block(2 * KIB);
    struct vram_block *third = allocate_block(KIB);
    ck_assert_uint_eq(third->address, BASE + 3 * KIB);
    free_block(first, 1, &list_a);
    free_block(third, 1, &list_a);
    ck_assert(!vram_region_is_free(heap.regions));
    free_block(second, 2, &list_a);
    ck_assert(vram_region_is_free(heap.regions));
    vram_heap_reclaim_completed(&heap, &list_a, 1);
    ck_assert_uint_eq(list_a.bytes, 4 * KIB);
    vram_heap_reclaim_completed(&heap, &list_a, 2);
    ck_assert_uint_eq(heap.regions->first->bytes, MIB);
    ck_assert_ptr_eq(heap.regions->first->list, &heap.clean);
    assert_invariants();
}
END_TEST

START_TEST(different_streams_merge_only_for_a_request_and_the_rest_keeps_its_own)
{
    given_region(8 * KIB);
    struct vram_block *first = allocate_block(4 * KIB);
    struct vram_block *second = allocate_block(4 * KIB);
    free_block(first, 1, &list_a);
    free_block(second, 1, &list_b);
    ck_assert_ptr_null(vram_heap_find(&heap, &(struct vram_search_params){.bytes = 6 * KIB, .stream_list = &list_a}));
    ck_assert_uint_eq(vram_heap_find_largest_free_bytes(&heap), 8 * KIB);

    const struct vram_block *remainder = allocate_block(6 * KIB)->after;
    ck_assert_uint_eq(remainder->bytes, 2 * KIB);
    ck_assert_ptr_eq(remainder->list, &list_b);
}
END_TEST

START_TEST(the_search_reaches_a_block_deep_in_the_requests_own_bin)
{
    enum { BLOCK_COUNT = 12 };
    struct vram_block *blocks[BLOCK_COUNT];
    given_region(BLOCK_COUNT * (MIB + KIB) + KIB);
    for (int i = 0; i < BLOCK_COUNT; i++) {
        blocks[i] = allocate_block(i == 0 ? MIB + KIB : MIB);
        allocate_block(KIB);
    }
    for (int i = 0; i < BLOCK_COUNT; i++)
        free_block(blocks[i], 0, &heap.clean);
    ck_assert_uint_eq(allocate_block(MIB + KIB)->address, BASE);
}
END_TEST

START_TEST(aligned_search_skips_a_block_that_fits_only_unaligned)
{
    given_region(64 * KIB);
    allocate_block(KIB);
    struct vram_block *unaligned = allocate_block(8 * KIB);
    allocate_block(KIB);
    free_block(unaligned, 0, &heap.clean);
    struct vram_search_params params = make_synchronous_params(8 * KIB);
    params.offset_mask = 8 * KIB - 1;
    struct vram_block *block = vram_heap_search(&heap, &params, VRAM_WAIT_NONE);
    block = vram_heap_allocate_at(&heap, block, vram_get_aligned_address(block, &params), params.bytes);
    ck_assert_uint_eq(block->address, BASE + 16 * KIB);
    ck_assert_uint_eq(block->before->bytes, 6 * KIB);
    ck_assert_uint_eq(heap.clean.bytes, 54 * KIB);
    assert_invariants();
}
END_TEST

START_TEST(cached_block_serves_only_a_request_of_its_size_that_needs_no_wait)
{
    given_region(MIB);
    struct vram_block *block = allocate_block(4 * KIB);
    vram_heap_cache_block(&heap, block, &list_a, 5, STREAM_A);
    assert_invariants();
    for (size_t bytes = VRAM_GRANULE; bytes < MIB; bytes += VRAM_GRANULE) {
        struct vram_search_params params = {.bytes = bytes, .stream = STREAM_A, .stream_list = &list_a};
        if (bytes != 4 * KIB && vram_heap_allocate_cached(&heap, &params, 0))
            ck_abort_msg("A request for %zu bytes got it.", bytes);
    }
    for (uint64_t stream = STREAM_B; stream < 1000; stream++) /* some share its bucket */
        ck_assert(!vram_heap_allocate_cached(
            &heap, &(struct vram_search_params){.bytes = 4 * KIB, .stream = stream, .stream_list = &list_b}, 4));
    struct vram_search_params params = {.bytes = 4 * KIB, .stream = STREAM_A, .stream_list = &list_a};
    ck_assert_ptr_eq(vram_heap_allocate_cached(&heap, &params, 4), block);
    ck_assert_ptr_null(vram_heap_allocate_cached(&heap, &params, 4));
    assert_invariants();
}
END_TEST

START_TEST(the_block_around_any_address_is_found_after_any_churn)
{
    enum { SLOT_COUNT = 300 };
    struct vram_block *blocks[SLOT_COUNT] = {0};
    uint64_t seed = 1;
    given_region(GIB);
    for (int step = 0; step < 3000; step++) {
        struct vram_block **slot = &blocks[next_random(&seed) % SLOT_COUNT];
        if (*slot)
            free_block(*slot, 1, step % 2 ? &list_a : &heap.clean);
        *slot = allocate_block(VRAM_GRANULE * (1 + next_random(&seed) % ((size_t)1 << step % 14)));
        uintptr_t address = BASE + next_random(&seed) % (step % 8 ? 100 * MIB : GIB);
        const struct vram_block *found = vram_region_find_block(heap.regions, address);
        ck_assert(found->state != VRAM_BLOCK_UNUSED && address - found->address < found->bytes);
    }
}
END_TEST

START_TEST(invariant_check_detects_corruption)
{
    given_region(MIB);
    struct vram_block *allocated = allocate_block(KIB);
    struct vram_block *remainder = allocated->after;
    struct vram_bins *bins = &heap.clean.classes[VRAM_CLASS_LARGE];
#define assert_detected(field, value, part) \
    do { \
        __typeof__(field) original = (field); \
        (field) = (value); \
        ck_assert_ptr_nonnull(vram_heap_check_invariants(&heap)); \
        assert_contains(vram_heap_check_invariants(&heap), part); \
        (field) = original; \
    } while (0)
    assert_detected(allocated->bytes, 2 * KIB, "overlap");
    assert_detected(allocated->bytes, KIB + 1, "multiple of 512");
    assert_detected(allocated->before, remainder, "first block");
    assert_detected(allocated->size_class, VRAM_CLASS_SMALL, "size class");
    assert_detected(allocated->state, VRAM_BLOCK_FREE, "not merged");
    assert_detected(allocated->state, VRAM_BLOCK_CACHED, "on no list");
    assert_detected(remainder->before, NULL, "does not link back");
    assert_detected(remainder->bytes, KIB, "do not end");
    assert_detected(remainder->bin, 1, "wrong bin");
    assert_detected(remainder->prev, allocated, "list is broken");
    assert_detected(bins->nonempty_words, 0, "bit");
    assert_detected(heap.cache[0], allocated, "cached blocks");
    assert_detected(heap.clean.bytes, KIB, "miscounted");
    assert_detected(heap.cached_bytes, KIB, "miscounted");
    assert_invariants();
}
END_TEST

int main(void)
{
    return RUN_TESTS("heap", bins_rise_with_size_and_stay_in_range,
                     aligned_search_skips_a_block_that_fits_only_unaligned,
                     freed_neighbours_merge_and_join_clean_ones_once_finished,
                     different_streams_merge_only_for_a_request_and_the_rest_keeps_its_own,
                     the_search_reaches_a_block_deep_in_the_requests_own_bin,
                     cached_block_serves_only_a_request_of_its_size_that_needs_no_wait,
                     the_block_around_any_address_is_found_after_any_churn, invariant_check_detects_corruption);
}
