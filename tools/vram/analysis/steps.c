#include "analysis/steps.h"

#include "analysis/arithmetic.h"
#include "analysis/filters.h"

enum { ALL_MARKS_CLOCK = 1, FIRST_NAMED_CLOCK, NAMED_CLOCKS = 30 };
enum { MAX_EVICTIONS = 4096, MIN_UNIQUE_MARKS = 16 };

struct steps steps_copy(const struct steps *steps)
{
    struct steps copy = {.mark_count = steps->mark_count, .thinning = steps->thinning};
    for (size_t i = 0; i < steps->marks_listed; i++)
        APPEND(copy.marks, copy.marks_listed, steps->marks[i]);
    for (const struct clock *original = steps->clocks; copy.clock_count < steps->clock_count; original++) {
        struct clock clock = *original;
        clock.window_starts = NULL;
        clock.window_count = clock.epoch = 0;
        for (size_t i = 0; i < original->window_count; i++)
            APPEND(clock.window_starts, clock.window_count, original->window_starts[i]);
        APPEND(copy.clocks, copy.clock_count, clock);
    }
    return copy;
}

static struct clock *get_clock(struct steps *steps, size_t index)
{
    while (steps->clock_count <= index)
        APPEND(steps->clocks, steps->clock_count, (struct clock){0});
    return &steps->clocks[index];
}

/* Returns whether the tick starts a window. */
static bool advance_clock(struct steps *steps, struct sources *sources, size_t index, struct timestamp when)
{
    struct clock *clock = get_clock(steps, index);
    clock->latest = when;
    if (clock->tick_count++ >> clock->shift < clock->window_count)
        return false;
    if (clock->window_count == MAX_WINDOWS) {
        sources_merge_windows(sources, index);
        clock->shift++;
        clock->window_count /= 2;
        for (size_t i = 0; i < clock->window_count; i++)
            clock->window_starts[i] = clock->window_starts[2 * i];
    }
    APPEND(clock->window_starts, clock->window_count, when);
    return true;
}

void steps_record_allocation(struct steps *steps, struct sources *sources, struct timestamp when)
{
    advance_clock(steps, sources, ALLOCATION_CLOCK, when);
}

void steps_restart_allocation_clock(struct steps *steps, struct sources *sources)
{
    sources_reset_clock(sources, ALLOCATION_CLOCK);
    free(get_clock(steps, ALLOCATION_CLOCK)->window_starts);
    steps->clocks[ALLOCATION_CLOCK] = (struct clock){0};
}

size_t steps_get_allocation_window(const struct steps *steps)
{
    return steps->clock_count ? saturating_subtract(steps->clocks[ALLOCATION_CLOCK].window_count, 1) : 0;
}

static void list_mark(struct steps *steps, struct mark mark)
{
    if (steps->mark_count++ % ((uint64_t)1 << steps->thinning) != 0)
        return;
    if (steps->marks_listed == MAX_LISTED_MARKS) {
        steps->marks_listed /= 2;
        steps->thinning++;
        for (size_t i = 0; i < steps->marks_listed; i++)
            steps->marks[i] = steps->marks[2 * i];
    }
    APPEND(steps->marks, steps->marks_listed, mark);
}

/* Skips "12", "-0.25", "  7" or "1e-05". */
static const char *skip_number(const char *text)
{
    for (;; text++) {
        text += strspn(text, "0123456789.,+- ");
        if ((*text != 'e' && *text != 'E') || (text[1] != '+' && text[1] != '-'))
            return text;
    }
}

static bool is_equal_ignoring_numbers(const char *a, const char *b)
{
    for (; a != b; a++, b++) {
        a = skip_number(a);
        b = skip_number(b);
        if (*a != *b || !*a)
            return *a == *b;
    }
    return true;
}

static bool has_step_name(const char *name)
{
    return strcasestr(name, "step") || strcasestr(name, "iter") || strcasestr(name, "batch");
}

/* Libraries emit NVTX ranges in a domain of their own. A log without domains has only their qualified C++ names. */
static bool is_library_range(const struct event *event, const char *name)
{
    static const char *const prefixes[] = {"cub::", "thrust::", "cuda::", "Kokkos::", "aten::", "nccl", "cublas"};
    for (size_t i = 0; event->depth && i < VRAM_COUNT(prefixes); i++)
        if (strncmp(name, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    return event->domain && !has_step_name(name);
}

/* Set-up and nested ranges can have any number of names before the step's first mark. So a full table evicts a clock
 * that is nested deeper or has one mark, in rotation so that a loop's names do not evict each other. 0: none is free.
 */
static size_t find_free_clock(struct steps *steps, struct sources *sources, uint64_t depth)
{
    if (steps->clock_count < FIRST_NAMED_CLOCK + NAMED_CLOCKS)
        return steps->clock_count;
    for (size_t i = 0; i < NAMED_CLOCKS && steps->eviction_count < MAX_EVICTIONS; i++) {
        size_t index = FIRST_NAMED_CLOCK + (steps->eviction_count + i) % NAMED_CLOCKS;
        struct clock *clock = &steps->clocks[index];
        if (clock->depth > depth || (clock->depth == depth && clock->mark_count == 1)) {
            steps->eviction_count += i + 1;
            sources_reset_clock(sources, index);
            free(clock->window_starts);
            return index;
        }
    }
    return 0;
}

static size_t find_named_clock(struct steps *steps, struct sources *sources, const char *name, uint64_t depth,
                               bool counts_cycles)
{
    for (size_t i = FIRST_NAMED_CLOCK; i < steps->clock_count; i++)
        if (steps->clocks[i].depth == depth && steps->clocks[i].counts_cycles == counts_cycles &&
            is_equal_ignoring_numbers(steps->clocks[i].name, name))
            return i;
    size_t index = find_free_clock(steps, sources, depth);
    if (index)
        *get_clock(steps, index) = (struct clock){.name = name, .depth = depth, .counts_cycles = counts_cycles};
    return index;
}

/* With a thread for each GPU, every thread marks every step, and a GPU follows only the threads that use it. */
static bool is_followed_thread(struct clock *clock, uint64_t thread, bool is_own_thread)
{
    if (!clock->mark_count)
        clock->thread = thread;
    clock->has_several_threads |= thread != clock->thread;
    clock->has_own_thread |= is_own_thread;
    return is_own_thread || !clock->has_several_threads || !clock->has_own_thread;
}

static void record_step(struct steps *steps, struct sources *sources, size_t index, struct mark mark,
                        uint64_t warmup_steps, uint64_t live_bytes)
{
    struct clock *clock = &steps->clocks[index];
    if (clock->mark_count++ < warmup_steps)
        return;
    clock->first_bytes = clock->tick_count ? clock->first_bytes : live_bytes;
    clock->rising_steps += clock->tick_count && live_bytes > clock->latest_bytes;
    clock->latest_bytes = live_bytes;
    bool starts_window = advance_clock(steps, sources, index, mark.when);
    clock->epoch = sources_sample(sources, index, clock->epoch, clock->window_count - 1, starts_window);
}

void steps_record_mark(struct steps *steps, struct sources *sources, const struct analysis_options *options,
                       const struct event *event, const struct state *now, bool is_own_thread)
{
    struct mark mark = {event->tag ? event->tag : "", get_event_timestamp(event, now->when)};
    list_mark(steps, mark);
    if (options->step_mark ? !matches_any(&(struct patterns){&options->step_mark, 1}, mark.name)
                           : is_library_range(event, mark.name))
        return;
    get_clock(steps, ALL_MARKS_CLOCK)->name = options->step_mark;
    if (is_followed_thread(&steps->clocks[ALL_MARKS_CLOCK], event->thread, is_own_thread))
        record_step(steps, sources, ALL_MARKS_CLOCK, mark, options->warmup_steps, now->live_bytes);

    size_t index = options->step_mark ? 0 : find_named_clock(steps, sources, mark.name, event->depth, false);
    struct clock *clock = &steps->clocks[index];
    if (!index || !is_followed_thread(clock, event->thread, is_own_thread))
        return;
    record_step(steps, sources, index, mark, options->warmup_steps, now->live_bytes);

    /* "layer 0" ... "layer 11", "layer 0" are phases of one step, but "step 0" may restart in each epoch. */
    bool starts_cycle = mark.name == clock->name && mark.name != clock->latest_name &&
                        strpbrk(mark.name, "0123456789") && !has_step_name(mark.name);
    clock->latest_name = mark.name;
    clock->cycle_count += starts_cycle;
    index = starts_cycle ? find_named_clock(steps, sources, mark.name, event->depth, true) : 0;
    if (index)
        record_step(steps, sources, index, mark, options->warmup_steps, now->live_bytes);
}

/* Whether `later` starts after `earlier` ends and spans more calls or time, as a loop does after its set-up. */
static bool supersedes(const struct clock *later, const struct clock *earlier)
{
    if (!later->tick_count || !earlier->tick_count || later->window_starts->line < earlier->latest.line)
        return false;
    return later->latest.event - later->window_starts->event > earlier->latest.event - earlier->window_starts->event ||
           later->latest.time_us - later->window_starts->time_us >
               earlier->latest.time_us - earlier->window_starts->time_us;
}

/* Positive if `a` is the likelier step. */
static int compare_clocks(const struct clock *a, const struct clock *b)
{
    const int orders[] = {
        compare_numbers(a->mark_count > MIN_STEPS, b->mark_count > MIN_STEPS),
        compare_numbers(has_step_name(a->name), has_step_name(b->name)),
        compare_numbers(supersedes(a, b), supersedes(b, a)),
        compare_numbers(b->depth, a->depth),
        compare_numbers(a->cycle_count <= MIN_STEPS, b->cycle_count <= MIN_STEPS),
        compare_numbers(a->mark_count, b->mark_count),
    };
    return get_first_order(orders, VRAM_COUNT(orders));
}

size_t steps_select_clock(const struct steps *steps, const struct analysis_options *options)
{
    size_t best = ALLOCATION_CLOCK;
    for (size_t i = FIRST_NAMED_CLOCK; i < steps->clock_count; i++)
        if (steps->clocks[i].mark_count > 1 && (!best || compare_clocks(&steps->clocks[i], &steps->clocks[best]) > 0))
            best = i;
    if (best || steps->clock_count <= ALL_MARKS_CLOCK)
        return best;
    return options->step_mark || steps->clocks[ALL_MARKS_CLOCK].mark_count >= MIN_UNIQUE_MARKS ? ALL_MARKS_CLOCK : best;
}

void steps_clear(struct steps *steps)
{
    for (size_t i = 0; i < steps->clock_count; i++)
        free(steps->clocks[i].window_starts);
    free(steps->clocks);
    free(steps->marks);
}
