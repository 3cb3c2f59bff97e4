/* The timeline, the maps and a look in mid-run, against a plain model of a random trace. */
#include "analysis/analysis.h"
#include "base/compiler.h"
#include "support/support.h"

#include <stdio.h>

enum { EVENTS = 30000, SLOTS = 300, SIZES = 12, BUCKETS = 64 };

/* After each event. Size N is N KiB, and has an owner of its own. */
static struct {
    uint64_t live_bytes;
    uint64_t bytes_of_size[SIZES + 1];
} model[EVENTS + 1];

static struct analysis analysis;

static struct event_sink analysis_sink;
static uint64_t refresh_period; /* 0: only at the end */

static void consume_and_look(void *context, const struct event *event)
{
    analysis_sink.consume(context, event);
    if (!refresh_period || event->line % refresh_period)
        return;
    ck_assert(analysis_refresh(&analysis));
    const struct state *now = &analysis.devices[0]->end;
    ck_assert_uint_eq(now->live_bytes, model[event->line].live_bytes);
    for (const struct owner_usage *usage = now->usages; usage < now->usages + now->usage_count; usage++)
        ck_assert_uint_eq(usage->bytes, model[event->line].bytes_of_size[usage->owner->origin.cols / KIB]);
}

static const struct device_analysis *analyse_random_trace(uint64_t seed, size_t timeline_owners)
{
    char path[] = "random.trace";
    FILE *trace = fopen(path, "w");
    size_t sizes[SLOTS] = {0};
    for (size_t event = 1; event <= EVENTS; event++) {
        size_t slot = next_random(&seed) % SLOTS;
        size_t size = sizes[slot] ? sizes[slot] : 1 + next_random(&seed) % SIZES;
        uint64_t change = sizes[slot] ? -(size * KIB) : size * KIB;
        if (sizes[slot])
            fprintf(trace, "f %zu\n", slot + 1);
        else
            fprintf(trace, "a %zu %zu\n", slot + 1, size * KIB);
        sizes[slot] = sizes[slot] ? 0 : size;
        model[event] = model[event - 1];
        model[event].live_bytes += change;
        model[event].bytes_of_size[size] += change;
    }
    fclose(trace);

    struct analysis_options options = {
        .by = BY_SHAPE, .timeline_buckets = BUCKETS, .timeline_owners = timeline_owners, .keep_maps = true};
    analysis_begin(&analysis, &options);
    analysis_sink = analysis.reading.sink;
    analysis.reading.sink.consume = consume_and_look;
    ck_assert(read_logs(&analysis.reading, (char *[]){path}, 1));
    ck_assert(analysis_refresh(&analysis));
    return analysis.devices[0];
}

static void expect_true_samples(size_t shares)
{
    const struct device_analysis *device = analyse_random_trace(1, shares);
    ck_assert_uint_le(device->sample_count, 2 * (size_t)BUCKETS);
    ck_assert_uint_ge(device->sample_count, BUCKETS / 2);
    for (const struct sample *sample = device->samples; sample < device->samples + device->sample_count; sample++) {
        const uint64_t *bytes_of_size = model[sample->when.event].bytes_of_size;
        ck_assert_uint_eq(sample->live_bytes, model[sample->when.event].live_bytes);
        ck_assert_uint_eq(sample->share_count, shares);
        for (size_t i = 0; i < shares; i++) {
            ck_assert_uint_eq(sample->shares[i].bytes, bytes_of_size[sample->shares[i].owner->origin.cols / KIB]);
            size_t larger = 0;
            for (size_t size = 1; size <= SIZES; size++)
                larger += bytes_of_size[size] > sample->shares[i].bytes;
            ck_assert_uint_le(larger, i);
        }
    }
    analysis_clear(&analysis);
}

START_TEST(every_sample_is_a_true_state_with_its_largest_owners)
{
    expect_true_samples(5);
    expect_true_samples(1); /* so few that small owners stop being looked at */
}
END_TEST

START_TEST(an_owner_that_was_too_small_to_matter_comes_back)
{
    enum { OWNERS = 40 };
    char path[] = "shrinking.trace";
    FILE *trace = fopen(path, "w");
    for (int size = 1; size <= OWNERS; size++)
        fprintf(trace, "a %d %d\n", size, size);
    for (int size = OWNERS; size > 1; size--)
        fprintf(trace, "f %d\n", size);
    fclose(trace);
    struct analysis_options options = {.by = BY_SHAPE, .timeline_buckets = 100, .timeline_owners = 1};
    ck_assert(analyze_logs(&analysis, &options, (char *[]){path}, 1));
    const struct device_analysis *device = analysis.devices[0];
    for (const struct sample *sample = device->samples; sample < device->samples + device->sample_count; sample++) {
        ck_assert_uint_eq(sample->share_count, 1);
        ck_assert_uint_eq(sample->shares->bytes,
                          vram_min(sample->when.event, 2 * (uint64_t)OWNERS - sample->when.event));
    }
    analysis_clear(&analysis);
}
END_TEST

START_TEST(it_can_be_read_while_it_goes_on)
{
    const struct device_analysis *device = analyse_random_trace(1, 1);
    struct timestamp peak = device->peak.when;
    uint64_t top_bytes = device->peak.usages->bytes;
    analysis_clear(&analysis);

    refresh_period = 97;
    expect_true_samples(1);
    device = analyse_random_trace(1, 1);
    ck_assert_uint_eq(device->peak.when.event, peak.event);
    ck_assert_uint_eq(device->peak.usages->bytes, top_bytes);
    analysis_clear(&analysis);
}
END_TEST

START_TEST(no_event_rises_above_the_samples_around_it)
{
    const struct device_analysis *device = analyse_random_trace(2, 0);
    const struct sample *next = device->samples;
    for (uint64_t event = 1; event <= EVENTS; event++) {
        next += next->when.event < event;
        uint64_t previous_bytes = next == device->samples ? 0 : next[-1].live_bytes;
        ck_assert(model[event].live_bytes <= next->live_bytes || model[event].live_bytes <= previous_bytes);
    }
    ck_assert_ptr_eq(next, &device->samples[device->sample_count - 1]);
    analysis_clear(&analysis);
}
END_TEST

START_TEST(the_map_at_the_peak_has_the_blocks_of_that_moment)
{
    const struct state *peak = &analyse_random_trace(3, 0)->peak;
    uint64_t bytes_of_size[SIZES + 1] = {0};
    for (size_t i = 0; i < peak->block_count; i++) {
        ck_assert(i == 0 || peak->blocks[i - 1].address < peak->blocks[i].address);
        bytes_of_size[peak->blocks[i].bytes / KIB] += peak->blocks[i].bytes;
    }
    ck_assert_mem_eq(bytes_of_size, model[peak->when.event].bytes_of_size, sizeof bytes_of_size);
    for (size_t event = 1; event <= EVENTS; event++)
        ck_assert_uint_le(model[event].live_bytes, peak->live_bytes);
    analysis_clear(&analysis);
}
END_TEST

int main(void)
{
    return RUN_TESTS("timeline", every_sample_is_a_true_state_with_its_largest_owners,
                     an_owner_that_was_too_small_to_matter_comes_back, it_can_be_read_while_it_goes_on,
                     no_event_rises_above_the_samples_around_it, the_map_at_the_peak_has_the_blocks_of_that_moment);
}
