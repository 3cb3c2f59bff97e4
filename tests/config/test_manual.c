/* docs/settings.md cannot drift from the table of options. */
#include "config/options.h"
#include "support/support.h"

#include <stdio.h>

START_TEST(the_manual_has_exactly_the_rows_of_the_option_table)
{
    char table[4096] = "|---|---|---|---|\n";
    for (const struct vram_option *option = vram_options; option < vram_options + vram_option_count; option++) {
        size_t length = strlen(table);
        snprintf(table + length, sizeof table - length, "| `%s` | `%s` | %s | %s |\n%s", option->variable, option->flag,
                 option->meaning, option->default_text, option + 1 == vram_options + vram_option_count ? "\n" : "");
    }
    ck_assert_msg(strstr(file_text(SETTINGS_PAGE), table), "the table should be:\n%s", table);
}
END_TEST

START_TEST(the_manual_names_the_settings_that_change_at_any_time)
{
    const char *start = strstr(file_text(SETTINGS_PAGE), "can change at any time:");
    ck_assert_ptr_nonnull(start);
    char sentence[256] = "";
    ck_assert_int_eq(sscanf(start, "%255[^.]", sentence), 1);
    for (size_t i = 0; i < vram_option_count; i++) {
        char quoted[64];
        snprintf(quoted, sizeof quoted, "`%s`", vram_options[i].variable);
        ck_assert_uint_eq(count_of(sentence, quoted), vram_options[i].changes_any_time);
    }
}
END_TEST

START_TEST(every_example_in_the_manual_is_a_good_value)
{
    size_t examples = 0;
    for (const char *at = file_text(SETTINGS_PAGE); (at = strstr(at + 1, "VRAM_"));) {
        char variable[64];
        char value[64];
        if (sscanf(at, "%63[A-Z_]=%63[^\" `]", variable, value) != 2 || strcmp(value, "N") == 0)
            continue;
        ck_assert_ptr_nonnull(vram_option_find(variable));
        assert_ok(vram_option_check(vram_option_find(variable), variable, value));
        examples++;
    }
    ck_assert_uint_gt(examples, 5);
}
END_TEST

START_TEST(each_flag_mirrors_its_variable)
{
    for (size_t i = 0; i < vram_option_count; i++) {
        char flag[64] = "--";
        const char *name = vram_options[i].variable + strlen("VRAM_");
        for (size_t at = 0; name[at]; at++)
            flag[at + 2] = (char)(name[at] == '_' ? '-' : name[at] - 'A' + 'a');
        ck_assert_str_eq(vram_options[i].flag, flag);
    }
}
END_TEST

int main(void)
{
    return RUN_TESTS("manual", the_manual_has_exactly_the_rows_of_the_option_table,
                     the_manual_names_the_settings_that_change_at_any_time, every_example_in_the_manual_is_a_good_value,
                     each_flag_mirrors_its_variable);
}
