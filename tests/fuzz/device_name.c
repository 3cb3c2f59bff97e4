/* The parser of device names must agree with a regular expression for the documented forms. */
#include "fuzz.h"

#include "config/options.h"
#include "device/name.h"

#include <regex.h>

#define NUMBER "[0-9]{1,6}"
#define SUFFIX "(:" NUMBER "|\\((" NUMBER ")?\\)|\\[" NUMBER "]( .*)?)"
#define FORMS \
    "^(/job:localhost/replica:0/task:0/|/)?(device:|physical_device:)?((gpu|cuda|cpu)(" NUMBER \
    ")?|(gpu|cuda|cpu|pinned|managed)" SUFFIX ")$"

enum { PREFIX_GROUP = 2, NAME_GROUP, GROUPS };

static bool can_name_a_partition(const char *text)
{
    char layout[128];
    snprintf(layout, sizeof layout, "%s=1G", text);
    return vram_option_check(vram_option_find("VRAM_PARTITIONS"), "VRAM_PARTITIONS", layout) == VRAM_OK;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static regex_t forms;
    if (!forms.re_nsub)
        REQUIRE(regcomp(&forms, FORMS, REG_EXTENDED | REG_ICASE) == 0);

    char *text = input_as_text(data, size);
    regmatch_t groups[GROUPS];
    struct vram_device_name name;
    bool is_name = vram_parse_device_name(text, &name);
    REQUIRE(is_name == (regexec(&forms, text, GROUPS, groups, 0) == 0));
    if (is_name) {
        const char *word = text + groups[NAME_GROUP].rm_so;
        bool is_physical = groups[PREFIX_GROUP].rm_so >= 0 &&
                           strncasecmp(text + groups[PREFIX_GROUP].rm_so, "physical_device:gpu", 19) == 0;
        const char *expected = is_physical ? "gpu" : vram_name_words[name.kind];
        REQUIRE(strncasecmp(word, expected, strlen(expected)) == 0 && (!is_physical || name.kind == VRAM_NAME_CUDA));
        const char *digits = strpbrk(word, "0123456789");
        REQUIRE(digits ? name.number == strtol(digits, NULL, 10) : name.number <= 0);
        REQUIRE(!can_name_a_partition(text));
    }
    free(text);
    return 0;
}
