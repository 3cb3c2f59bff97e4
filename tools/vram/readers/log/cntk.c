#include "readers/log/cntk.h"

#include "base/types.h"
#include "readers/intern.h"

#include <stdlib.h>

struct element_type find_element_type(struct span name)
{
    /* typeid(T).name(): a letter on Linux, and words on Windows, where long has 32 bits. */
    static const struct {
        const char *name;
        vram_type type;
    } aliases[] = {
        {"f", VRAM_FLOAT},
        {"d", VRAM_DOUBLE},
        {"c", VRAM_CHAR},
        {"i", VRAM_INT},
        {"s", VRAM_INT16},
        {"l", VRAM_INT64},
        {"m", VRAM_UINT64},
        {"a", VRAM_INT8},
        {"h", VRAM_UINT8},
        {"t", VRAM_UINT16},
        {"j", VRAM_UINT32},
        {"x", VRAM_INT64},
        {"y", VRAM_UINT64},
        {"short", VRAM_INT16},
        {"long", VRAM_INT32},
        {"__int64", VRAM_INT64},
        {"unsigned __int64", VRAM_UINT64},
        {"unsigned int", VRAM_UINT32},
        {"unsigned long", VRAM_UINT32},
        {"unsigned short", VRAM_UINT16},
        {"unsigned char", VRAM_UINT8},
        {"signed char", VRAM_INT8},
        {"4half", VRAM_HALF},
        {"6__half", VRAM_HALF},
        {"class half", VRAM_HALF},
        {"struct __half", VRAM_HALF},
    };
    vram_type found = VRAM_TYPE_NONE;
    for (int type = VRAM_CHAR; !found && type < VRAM_TYPE_COUNT; type++)
        found = span_equals(name, vram_types[type].name) ? (vram_type)type : VRAM_TYPE_NONE;
    for (size_t i = 0; !found && i < VRAM_COUNT(aliases); i++)
        found = span_equals(name, aliases[i].name) ? aliases[i].type : VRAM_TYPE_NONE;
    if (!found)
        return (struct element_type){name.length ? intern(name.text, name.length) : NULL, 0};
    return (struct element_type){intern_string(vram_types[found].name), vram_types[found].bytes};
}

/* CNTK pads a name with spaces, in the middle too: "Matrix<float>::  Resize". */
static const char *remove_padding(struct span name)
{
    struct buffer tight = {0};
    for (const char *at = name.text; at < name.text + name.length; at++)
        if (*at != ' ' || (at[1] != ' ' && (at[-1] != ' ' || (tight.length && tight.text[tight.length - 1] == ','))))
            buffer_append(&tight, at, 1);
    const char *kept = intern(tight.text ? tight.text : "", tight.length);
    free(tight.text);
    return kept;
}

/* "[0x7f3c5a2e4a10] clone + 0x3f" on Linux, and "    > Matrix<float>::Resize" or "    - main" on Windows. */
const char *parse_cntk_frame(const char *text)
{
    const char *at = skip_blanks(text);
    struct span address = {at + 1, 0};
    uint64_t ignored;
    if (skip_literal(&at, "[") && parse_hex(&at, &ignored) && skip_literal(&at, "]"))
        address.length = (size_t)(at - 1 - address.text);
    else if (at != address.text - 1 || !(skip_literal(&at, "> ") || skip_literal(&at, "- ")))
        return NULL;
    const char *offset = strstr(at, "+ 0x");
    struct span name = trim_span(at, offset ? offset : at + strlen(at));
    if (name.length)
        return remove_padding(name);
    return address.length ? intern(address.text, address.length) : NULL;
}

/* Of "> Matrix<float>::Resize" and "- TimesNode<float>::ForwardProp", the second: the first caller above the allocator
 * and the matrix classes, unless it is only an address: the shape then says more. */
const struct frame *find_cntk_site(const struct frame *const *frames, size_t depth)
{
    static const char *const own[] = {"TracingGPUMemoryAllocator", "Matrix<", "Matrix::", "DebugUtil", NULL};
    for (size_t i = 0; i < depth; i++) {
        const char *name = frames[i]->text;
        if (!contains_any(intern(name, strcspn(name, "(")), own))
            return starts_with(name, "0x") ? NULL : frames[i];
    }
    return NULL;
}

/* "Build info:", or "CNTK 2.3 (HEAD 0a1b2c, Nov 22 2017) at 2017/12/01 09:30:00". */
bool is_cntk_banner(const char *text)
{
    const char *heading = strstr(text, "Build info:");
    if (heading)
        return heading == skip_blanks(text) || !*skip_blanks(heading + strlen("Build info:"));
    const char *name = strstr(text, "CNTK ");
    const char *at = name;
    return name && skip_pattern(&at, "CNTK 9.9") && strstr(at, name == skip_blanks(text) ? " at " : ") at ");
}
