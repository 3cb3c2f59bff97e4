/* The parsers of single values. */
#include "base/compiler.h"
#include "config/values.h"
#include "support/support.h"

#include <stdio.h>

START_TEST(sizes_are_exact_powers_of_two_however_spelled)
{
    static const struct {
        const char *text;
        size_t bytes;
    } cases[] = {
        {"0", 0},
        {"0G", 0},
        {"4096B", 4096},
        {"1k", KIB},
        {"512M", 512 * MIB},
        {"1.5 GiB", 3 * GIB / 2},
        {"2gb", 2 * GIB},
        {"4Gi", 4 * GIB},
        {"3 MBytes", 3 * MIB},
        {"512 bytes", 512},
        {" .5T\t", 512 * GIB},
        {"1949.25MiB", 1949 * MIB + MIB / 4},
        {"0.1K", 102},
        {"1.99999999999999999999999999P", (2 * MIB * GIB) - 1},
        {"18446744073709551615B", SIZE_MAX},
    };
    for (size_t i = 0; i < VRAM_COUNT(cases); i++) {
        size_t bytes = 1;
        ck_assert_pstr_eq(vram_parse_size(cases[i].text, &bytes), NULL);
        ck_assert_uint_eq(bytes, cases[i].bytes);
    }
}
END_TEST

START_TEST(a_bad_size_gives_its_parse_error)
{
    static const char *const cases[][2] = {
        {"4096", "no unit"},     {"0.5", "no unit"},
        {"", "not a number"},    {"G", "not a number"},
        {".G", "not a number"},  {"inf", "not a number"},
        {"-1G", "negative"},     {"1,5G", "comma"},
        {"4X", "unknown unit"},  {"4Gx", "unknown unit"},
        {"1e3", "unknown unit"}, {"0x10M", "unknown unit"},
        {"4G 2G", "extra text"}, {"1.5B", "whole number of bytes"},
        {"16384P", "too large"}, {"18446744073709551616B", "too large"},
        {"25%", "share"},
    };
    for (size_t i = 0; i < VRAM_COUNT(cases); i++) {
        size_t bytes;
        const char *parse_error = vram_parse_size(cases[i][0], &bytes);
        ck_assert_msg(parse_error, "\"%s\" was accepted", cases[i][0]);
        assert_contains(parse_error, cases[i][1]);
    }
}
END_TEST

START_TEST(a_share_of_a_gpu_is_rounded_down_and_exact_where_it_can_be)
{
    for (size_t total = GIB; total <= 200 * GIB; total += GIB) {
        for (size_t percent = 0; percent <= 100; percent++) {
            char text[8];
            snprintf(text, sizeof text, "%zu%%", percent);
            struct vram_amount amount;
            if (vram_parse_amount(text, &amount) || vram_resolve_amount(amount, total) != total * percent / 100)
                ck_abort_msg("%s of %zu", text, total);
        }
    }
    struct vram_amount amount;
    assert_contains(vram_parse_amount("100.1%", &amount), "whole GPU");
}
END_TEST

START_TEST(a_fraction_is_above_zero_and_at_most_one)
{
    double fraction;
    ck_assert(!vram_parse_fraction("0.250000000000000", &fraction) && fraction == 0.25);
    ck_assert(!vram_parse_fraction(".3", &fraction) && fraction == 0.3);
    ck_assert(!vram_parse_fraction("1", &fraction) && fraction == 1);
    ck_assert(!vram_parse_fraction("75%", &fraction) && fraction == 0.75);
    static const char *const bad[] = {"0", "0.0", "1.0001", "50", "-0.5", "0,5", "nan", "0.5G", "5e-1"};
    for (size_t i = 0; i < VRAM_COUNT(bad); i++)
        ck_assert_msg(vram_parse_fraction(bad[i], &fraction), "\"%s\" was accepted", bad[i]);
}
END_TEST

START_TEST(switches_and_counts_take_only_their_own_words)
{
    static const char *const off_then_on[] = {"0",  "1",   "False", "TRUE", " off",     "on ",
                                              "no", "Yes", "n",     "Y",    "disabled", "enable"};
    bool on;
    for (size_t i = 0; i < VRAM_COUNT(off_then_on); i++)
        ck_assert(!vram_parse_switch(off_then_on[i], &on) && on == i % 2);
    ck_assert(vram_parse_switch("2", &on) && vram_parse_switch("only", &on) && vram_parse_switch("on off", &on));

    uint64_t count;
    ck_assert(!vram_parse_count("18446744073709551615", &count) && count == UINT64_MAX);
    ck_assert(vram_parse_count("1.0", &count) && vram_parse_count("1k", &count) && vram_parse_count("-1", &count));
}
END_TEST

START_TEST(a_misspelling_is_two_edits_or_one_in_a_short_word)
{
    ck_assert(vram_nearly_equal("reprot", "report") && vram_nearly_equal("LIMT", "limit"));
    ck_assert(vram_nearly_equal("fti", "fit") && vram_nearly_equal("partitons", "partitions"));
    ck_assert(!vram_nearly_equal("root", "pool") && !vram_nearly_equal("export", "replay"));
}
END_TEST

int main(void)
{
    return RUN_TESTS("values", sizes_are_exact_powers_of_two_however_spelled, a_bad_size_gives_its_parse_error,
                     a_share_of_a_gpu_is_rounded_down_and_exact_where_it_can_be,
                     a_fraction_is_above_zero_and_at_most_one, switches_and_counts_take_only_their_own_words,
                     a_misspelling_is_two_edits_or_one_in_a_short_word);
}
