/* The start of an NVTX range is a mark, and a thread's innermost range is its tag. */
#include "interpose/hooks/nvtx.h"

#include "runtime/marks.h"
#include "runtime/thread.h"

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <ctype.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { NAME_BYTES = 256, MAX_RANGES = 64 };

struct ranges {
    int count;
    int overflow_count;
    struct range {
        nvtxDomainHandle_t domain;
        char tag[NAME_BYTES];
    } open[MAX_RANGES];
};

static _Thread_local struct ranges *ranges;
static pthread_key_t ranges_key;

static void update_thread_tag(void)
{
    vram_thread.range_name = NULL;
    for (int i = ranges ? ranges->count : 0; i-- > 0 && !vram_thread.range_name;) {
        if (*ranges->open[i].tag)
            vram_thread.range_name = ranges->open[i].tag;
    }
}

/* ---- Names */

struct name {
    char text[NAME_BYTES];
};

/* Not wcstombs, which follows the program's locale. */
static struct name encode_utf8(const wchar_t *wide)
{
    struct name name;
    char *end = name.text;
    for (; wide && *wide && end + 4 < name.text + NAME_BYTES; wide++) {
        uint32_t code = (uint32_t)*wide <= 0x10FFFF ? (uint32_t)*wide : 0xFFFD;
        int trailing = (code > 0x7F) + (code > 0x7FF) + (code > 0xFFFF);
        *end++ = (char)(trailing ? 0xFF80 >> trailing | code >> 6 * trailing : code);
        while (trailing--)
            *end++ = (char)(0x80 | (code >> 6 * trailing & 0x3F));
    }
    *end = '\0';
    return name;
}

static const char *get_message(const nvtxEventAttributes_t *attributes, struct name *buffer)
{
    switch (attributes ? attributes->messageType : NVTX_MESSAGE_UNKNOWN) {
    case NVTX_MESSAGE_TYPE_ASCII:
        return attributes->message.ascii;
    case NVTX_MESSAGE_TYPE_UNICODE:
        *buffer = encode_utf8(attributes->message.unicode);
        return buffer->text;
    case NVTX_MESSAGE_TYPE_REGISTERED:
        return (const char *)attributes->message.registered;
    default:
        return NULL;
    }
}

/* Leaves out counters, or each step would be an owner of its own: "step 12" gives "step", and "conv2d" stays. */
static void make_tag(char *tag, const char *name)
{
    char *end = tag;
    for (const char *from = name; *from && end < tag + NAME_BYTES - 1;) {
        size_t digits = strspn(from, "0123456789");
        if (!digits || (from > name && isalnum((unsigned char)from[-1])) || isalpha((unsigned char)from[digits])) {
            *end++ = *from++;
            continue;
        }
        while (end > tag && strchr(" _-:#=/.", end[-1]))
            end--;
        from += digits;
    }
    *end = '\0';
}

/* ---- Ranges */

/* A library's own domain counts as one level down, so that its calls are not taken for the program's steps. */
static void mark(nvtxDomainHandle_t domain, const char *name)
{
    if (!name || !*name || (vram_runtime.has_layout && vram_runtime.trace_level < 2))
        return;
    size_t depth = 1 + (domain != NULL) + (size_t)(ranges ? ranges->count + ranges->overflow_count : 0);
    vram_log_mark(&(struct vram_event){.kind = VRAM_EVENT_MARK,
                                       .name = name,
                                       .domain = (const char *)domain,
                                       .depth = (uint16_t)vram_min(depth, UINT16_MAX)});
}

static void free_ranges(void *thread_ranges)
{
    free(thread_ranges);
    ranges = NULL;
    update_thread_tag();
}

static void create_ranges_key(void)
{
    pthread_key_create(&ranges_key, free_ranges);
}

static void open_range(nvtxDomainHandle_t domain, const char *name)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_ranges_key);
    if (!ranges && (ranges = calloc(1, sizeof *ranges)))
        pthread_setspecific(ranges_key, ranges);
    if (ranges && ranges->count == MAX_RANGES) {
        ranges->overflow_count++;
    } else if (ranges) {
        struct range *range = &ranges->open[ranges->count++];
        range->domain = domain;
        make_tag(range->tag, name ? name : "");
    }
    update_thread_tag();
}

/* push and pop return what NVTX returns with no tool attached. */
static int push(nvtxDomainHandle_t domain, const char *name)
{
    mark(domain, name);
    open_range(domain, name);
    return NVTX_NO_PUSH_POP_TRACKING;
}

/* Each domain has a stack of its own. */
static int pop(nvtxDomainHandle_t domain)
{
    int top = ranges ? ranges->count - 1 : -1, index = top;
    while (index >= 0 && ranges->open[index].domain != domain)
        index--;
    if (ranges && ranges->overflow_count) {
        ranges->overflow_count--;
    } else if (index >= 0) {
        memmove(&ranges->open[index], &ranges->open[index + 1], (size_t)(top - index) * sizeof *ranges->open);
        ranges->count--;
    }
    update_thread_tag();
    return NVTX_NO_PUSH_POP_TRACKING;
}

void vram_push_range(const char *name, const char *library)
{
    mark((nvtxDomainHandle_t)library, name);
    open_range(NULL, name);
}

void vram_pop_range(void)
{
    pop(NULL);
}

/* ---- The variants of each call */

static void mark_in_domain(nvtxDomainHandle_t domain, const nvtxEventAttributes_t *attributes)
{
    struct name buffer;
    mark(domain, get_message(attributes, &buffer));
}

static int push_in_domain(nvtxDomainHandle_t domain, const nvtxEventAttributes_t *attributes)
{
    struct name buffer;
    return push(domain, get_message(attributes, &buffer));
}

/* Such a range may end on any thread, so it is no thread's tag. */
static nvtxRangeId_t start_in_domain(nvtxDomainHandle_t domain, const nvtxEventAttributes_t *attributes)
{
    mark_in_domain(domain, attributes);
    return 0;
}

#define ASCII(text) \
    &(nvtxEventAttributes_t) \
    { \
        .messageType = NVTX_MESSAGE_TYPE_ASCII, .message.ascii = (text) \
    }
#define WIDE(text) \
    &(nvtxEventAttributes_t) \
    { \
        .messageType = NVTX_MESSAGE_TYPE_UNICODE, .message.unicode = (text) \
    }

// clang-format off
#define DEFINE_VARIANTS(type, verb, returning) \
    static type verb##_with_attributes(const nvtxEventAttributes_t *attributes) \
    { returning verb##_in_domain(NULL, attributes); } \
    static type verb##_ascii(const char *text) { returning verb##_in_domain(NULL, ASCII(text)); } \
    static type verb##_wide(const wchar_t *text) { returning verb##_in_domain(NULL, WIDE(text)); }
DEFINE_VARIANTS(void, mark, )
DEFINE_VARIANTS(int, push, return)
DEFINE_VARIANTS(nvtxRangeId_t, start, return)
// clang-format on

static int pop_default(void)
{
    return pop(NULL);
}

/* The handle of a domain or of a registered string is its text, which is never freed. */
static const void *intern_ascii(const char *text)
{
    const struct vram_tag *tag = text ? vram_tag_intern(text) : NULL;
    return tag ? tag->text : NULL;
}

static const void *intern_wide(const wchar_t *text)
{
    struct name name = encode_utf8(text);
    return intern_ascii(name.text);
}

static const void *register_ascii(nvtxDomainHandle_t domain, const char *text)
{
    (void)domain;
    return intern_ascii(text);
}

static const void *register_wide(nvtxDomainHandle_t domain, const wchar_t *text)
{
    (void)domain;
    return intern_wide(text);
}

/* ---- Injection */

#define CORE(call, function) \
    { \
        NVTX_CB_MODULE_CORE, NVTX_CBID_CORE_##call, (NvtxFunctionPointer)(function) \
    }
#define CORE2(call, function) \
    { \
        NVTX_CB_MODULE_CORE2, NVTX_CBID_CORE2_##call, (NvtxFunctionPointer)(function) \
    }

static const struct {
    NvtxCallbackModule module;
    unsigned index;
    NvtxFunctionPointer function;
} callbacks[] = {
    CORE(MarkEx, mark_with_attributes),
    CORE(MarkA, mark_ascii),
    CORE(MarkW, mark_wide),
    CORE(RangeStartEx, start_with_attributes),
    CORE(RangeStartA, start_ascii),
    CORE(RangeStartW, start_wide),
    CORE(RangePushEx, push_with_attributes),
    CORE(RangePushA, push_ascii),
    CORE(RangePushW, push_wide),
    CORE(RangePop, pop_default),
    CORE2(DomainMarkEx, mark_in_domain),
    CORE2(DomainRangeStartEx, start_in_domain),
    CORE2(DomainRangePushEx, push_in_domain),
    CORE2(DomainRangePop, pop),
    CORE2(DomainRegisterStringA, register_ascii),
    CORE2(DomainRegisterStringW, register_wide),
    CORE2(DomainCreateA, intern_ascii),
    CORE2(DomainCreateW, intern_wide),
};

int vram_initialize_nvtx(NvtxGetExportTableFunc_t get_export_table)
{
    const NvtxExportTableCallbacks *exports = get_export_table(NVTX_ETID_CALLBACKS);
    if (!exports)
        return 0;
    for (size_t i = 0; i < VRAM_COUNT(callbacks); i++) {
        NvtxFunctionTable table;
        unsigned count;
        if (exports->GetModuleFunctionTable(callbacks[i].module, &table, &count) && callbacks[i].index < count &&
            table[callbacks[i].index])
            *table[callbacks[i].index] = callbacks[i].function;
    }
    return 1;
}

/* ---- The payload extension, whose calls share each domain's stack of ranges. Older toolkits have no header for it. */

enum { PAYLOAD_MODULE = 2, PUSH_PAYLOAD_SLOT = 3, POP_PAYLOAD_SLOT = 4 };

struct extension_module {
    uint16_t nvtx_version, struct_size, module_id, compatibility_id;
    size_t segment_count;
    struct {
        size_t id, slot_count;
        intptr_t *slots;
    } * segments;
};

/* The range's name is in a payload of the program's own schema, so it has no tag and makes no mark. */
static int push_payload(nvtxDomainHandle_t domain, const void *payloads, size_t count)
{
    (void)payloads, (void)count;
    return push(domain, NULL);
}

static int pop_payload(nvtxDomainHandle_t domain, const void *payloads, size_t count)
{
    (void)payloads, (void)count;
    return pop(domain);
}

int vram_initialize_nvtx_extension(void *module_info)
{
    const struct extension_module *module = module_info;
    if (module->module_id == PAYLOAD_MODULE && module->segment_count &&
        module->segments->slot_count > POP_PAYLOAD_SLOT) {
        module->segments->slots[PUSH_PAYLOAD_SLOT] = (intptr_t)push_payload;
        module->segments->slots[POP_PAYLOAD_SLOT] = (intptr_t)pop_payload;
    }
    return 1;
}
