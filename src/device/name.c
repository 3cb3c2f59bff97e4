#include "device/name.h"

#include "config/values.h"

enum { MAX_DIGITS = 6 };

const char *const vram_name_words[] = {"gpu", "cuda", "cpu", "pinned", "managed"};

static bool skip_word(const char **text, const char *word)
{
    const char *rest = vram_skip_prefix(*text, word);
    if (rest)
        *text = rest;
    return rest;
}

static bool read_number(const char **text, int *number)
{
    int digit_count = 0;
    for (*number = 0; **text >= '0' && **text <= '9' && digit_count < MAX_DIGITS; ++*text, digit_count++)
        *number = *number * 10 + (**text - '0');
    return digit_count > 0;
}

static bool parse_number_suffix(const char *text, struct vram_device_name *name)
{
    bool may_be_partition = name->kind > VRAM_NAME_CPU;
    if (vram_is_one_of(text, "()") || (!*text && !may_be_partition)) {
        name->number = name->kind == VRAM_NAME_CUDA ? VRAM_CURRENT_NUMBER : 0;
        return true;
    }
    if (skip_word(&text, "["))
        return read_number(&text, &name->number) && skip_word(&text, "]") && (!*text || *text == ' ');
    if (skip_word(&text, "("))
        return read_number(&text, &name->number) && skip_word(&text, ")") && !*text;
    return (skip_word(&text, ":") || !may_be_partition) && read_number(&text, &name->number) && !*text;
}

bool vram_parse_device_name(const char *text, struct vram_device_name *out)
{
    if (!skip_word(&text, "/job:localhost/replica:0/task:0/"))
        skip_word(&text, "/");
    bool is_physical = !skip_word(&text, "device:") && skip_word(&text, "physical_device:");

    for (out->kind = VRAM_NAME_GPU; !skip_word(&text, vram_name_words[out->kind]); out->kind++) {
        if (out->kind == VRAM_NAME_MANAGED)
            return false;
    }
    bool is_valid = parse_number_suffix(text, out);
    if (is_physical && out->kind == VRAM_NAME_GPU)
        out->kind = VRAM_NAME_CUDA;
    return is_valid;
}
