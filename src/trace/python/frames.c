#include "trace/python/frames.h"

#include "base/error.h"
#include "base/hash.h"
#include "base/python_api.h"
#include "trace/python/cache.h"

#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* ---- CPython's private structs ---- */

enum { NO_FIELD = -1 };

/* Byte offsets in a 64-bit build that has a GIL. They do not change within a minor version. */
static const struct layout {
    int minor_version;
    int thread_frame;   /* in PyThreadState: the innermost frame, or a _PyCFrame */
    int cframe_frame;   /* in _PyCFrame: the innermost frame */
    int frame_previous; /* in a frame: its caller */
    int frame_code;
    int frame_instruction; /* a pointer into code_instructions; without those, an int that counts instructions */
    int frame_owner;
    int code_instructions;
    int code_path;  /* the function's name follows it */
    int ascii_data; /* in a str; likewise the next */
    int unicode_data;
} layouts[] = {
    {10, 24, NO_FIELD, 24, 32, 96, NO_FIELD, NO_FIELD, 104, 48, 72},
    {11, 56, 8, 48, 32, 56, 69, 184, 112, 48, 72},
    {12, 56, 0, 8, 0, 56, 70, 192, 112, 40, 56},
    {13, 72, NO_FIELD, 8, 0, 56, 70, 200, 112, 40, 56},
    {14, 72, NO_FIELD, 8, 0, 56, 74, 208, 112, 40, 56},
    {15, 72, NO_FIELD, 8, 0, 56, 74, 208, 112, 40, 56},
};

/* The same in every version. */
enum { OBJECT_TYPE = 8, OBJECT_LENGTH = 16, STRING_STATE = 32 };
enum { STRING_IS_COMPACT = 0x20, STRING_IS_ASCII = 0x40 };
enum { INSTRUCTION_BYTES = 2, POINTER_TAG_MASK = 3, FIRST_NATIVE_OWNER = 3 };

#define READ_FIELD(type, object, offset) (*(type const *)((const char *)(object) + (offset)))

static _Atomic(const struct layout *) layout;

static void find_layout(void)
{
    const char *version = Py_GetVersion();
    long minor_version = strncmp(version, "3.", 2) == 0 ? strtol(version + 2, NULL, 10) : 0;
    bool is_standard_build = sizeof(void *) == 8 && !strstr(version, "free-threading") && PyCode_Addr2Line;
    for (size_t i = 0; is_standard_build && i < VRAM_COUNT(layouts); i++)
        if (layouts[i].minor_version == minor_version)
            layout = &layouts[i];
    if (!layout)
        vram_warn("stacks have only native frames in Python %.*s. Python frames need CPython 3.%d to 3.%d, with a GIL.",
                  (int)strcspn(version, " "), version, layouts[0].minor_version,
                  layouts[VRAM_COUNT(layouts) - 1].minor_version);
}

bool vram_python_is_supported(void)
{
    static atomic_bool is_checked;
    if (!Py_IsInitialized || !Py_IsInitialized()) /* also false once finalization may free other threads' frames */
        return false;
    if (!is_checked && !atomic_exchange(&is_checked, true))
        find_layout();
    return layout;
}

struct byte_span {
    const char *data;
    size_t bytes;
    size_t unit_bytes; /* of a character */
};

static struct byte_span get_string_data(const void *string)
{
    unsigned state = READ_FIELD(unsigned, string, STRING_STATE), unit_bytes = state >> 2 & 7;
    if (!(state & STRING_IS_COMPACT)) /* an instance of a subclass */
        return (struct byte_span){"?", 1, 1};
    return (struct byte_span){(const char *)string +
                                  (state & STRING_IS_ASCII ? layout->ascii_data : layout->unicode_data),
                              READ_FIELD(size_t, string, OBJECT_LENGTH) * unit_bytes, unit_bytes};
}

/* Python's own encoders allocate, and so need the GIL. */
static void encode_utf8(char *out, size_t capacity, struct byte_span string)
{
    char *end = out + capacity - sizeof "\U0010FFFF";
    for (size_t offset = 0; offset < string.bytes && out < end; offset += string.unit_bytes) {
        uint32_t code = string.unit_bytes == 1   ? READ_FIELD(uint8_t, string.data, offset)
                        : string.unit_bytes == 2 ? READ_FIELD(uint16_t, string.data, offset)
                                                 : READ_FIELD(uint32_t, string.data, offset);
        bool is_raw_byte = code < 0x80 || (code >= 0xDC80 && code <= 0xDCFF); /* as os.fsdecode escapes it */
        int trailing_count = is_raw_byte ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
        *out++ = (char)(trailing_count ? 0xFF80 >> trailing_count | code >> 6 * trailing_count : code);
        while (trailing_count--)
            *out++ = (char)(0x80 | (code >> 6 * trailing_count & 0x3F));
    }
    *out = '\0';
}

/* ---- Interning ---- */

static bool contains_any(const char *text, const char *const *parts)
{
    while (*parts && !strstr(text, *parts))
        parts++;
    return *parts;
}

enum vram_python_file_class vram_python_classify_file(const char *path)
{
    static const char *const frameworks[] = {
        "/torch/",        "\\torch\\",       "/cupy/",   "/cupyx/",        "/numba/", "/numba_cuda/",
        "torchinductor_", "<eval_with_key>", "<frozen ", "/vram/startup/", NULL};
    static const char *const packages[] = {"site-packages", "dist-packages", NULL};
    static const char *const standard_library[] = {"/lib/python", "/lib64/python", "\\Lib\\", NULL};
    const char *name = strrchr(path, '/');
    bool is_entry_point = name && name - path >= 4 && strncmp(name - 4, "/bin", 4) == 0 && !strchr(name, '.');
    bool is_installed = contains_any(path, packages);
    if (contains_any(path, frameworks))
        return is_installed || path[0] == '<' ? VRAM_PYTHON_FRAMEWORK_FILE : VRAM_PYTHON_PACKAGE_FILE;
    if (is_installed)
        return VRAM_PYTHON_PACKAGE_FILE;
    return is_entry_point || contains_any(path, standard_library) ? VRAM_PYTHON_FRAMEWORK_FILE
                                                                  : VRAM_PYTHON_PROGRAM_FILE;
}

struct interned_frame {
    struct vram_python_frame frame;
    UT_hash_handle hh;
    char text[];
};

static struct vram_python_frame *intern_frame(struct byte_span function, struct byte_span path, int line)
{
    static struct interned_frame *frames;
    static char function_text[256], path_text[PATH_MAX], text[sizeof function_text + sizeof path_text + 16];
    encode_utf8(function_text, sizeof function_text, function);
    encode_utf8(path_text, sizeof path_text, path);
    enum vram_python_file_class file_class = vram_python_classify_file(path_text);
    /* The environment's prefix on each of a framework's frames would be a quarter of the log. */
    const char *short_path = file_class == VRAM_PYTHON_FRAMEWORK_FILE ? strstr(path_text, "site-packages/") : NULL;
    size_t length =
        (size_t)snprintf(text, sizeof text, "%s %s:%d", function_text, short_path ? short_path : path_text, line);

    struct interned_frame *interned;
    HASH_FIND(hh, frames, text, length, interned);
    if (interned || !(interned = malloc(sizeof *interned + length + 1)))
        return interned ? &interned->frame : NULL;
    memcpy(interned->text, text, length + 1);
    interned->frame =
        (struct vram_python_frame){interned->text, interned->text + strlen(function_text) + 1, file_class,
                                   strstr(function_text, "_call_impl") && strstr(path_text, "/torch/nn/")};
    HASH_ADD_KEYPTR(hh, frames, interned->text, length, interned);
    if (interned->hh.tbl)
        return &interned->frame;
    free(interned);
    return NULL;
}

/* ---- Walking ---- */

enum { MAX_DEPTH = 512 };

struct vram_python_iterator vram_python_begin_frames(void)
{
    const void *thread = PyGILState_GetThisThreadState();
    const void *frame = thread ? READ_FIELD(void *, thread, layout->thread_frame) : NULL;
    if (frame && layout->cframe_frame != NO_FIELD)
        frame = READ_FIELD(void *, frame, layout->cframe_frame);
    return (struct vram_python_iterator){.frame = frame};
}

/* NULL for a frame that only marks an entry into the interpreter. */
static const void *get_code(const void *frame)
{
    if (layout->frame_owner != NO_FIELD && READ_FIELD(uint8_t, frame, layout->frame_owner) >= FIRST_NATIVE_OWNER)
        return NULL;
    const void *code = (void *)(READ_FIELD(uintptr_t, frame, layout->frame_code) & ~(uintptr_t)POINTER_TAG_MASK);
    return code && READ_FIELD(void *, code, OBJECT_TYPE) == PyCode_Type ? code : NULL;
}

static int get_instruction_offset(const void *frame, const char *code)
{
    if (layout->code_instructions == NO_FIELD)
        return READ_FIELD(int, frame, layout->frame_instruction) * INSTRUCTION_BYTES;
    return (int)(READ_FIELD(char *, frame, layout->frame_instruction) - (code + layout->code_instructions));
}

/* Returns false at the end of the stack. */
static bool read_next_instruction(struct vram_python_iterator *iterator, const void **code, int *offset)
{
    while (iterator->frame && iterator->depth < MAX_DEPTH) {
        const void *frame = iterator->frame;
        iterator->frame = READ_FIELD(void *, frame, layout->frame_previous);
        iterator->depth++;
        if ((*code = get_code(frame))) {
            *offset = get_instruction_offset(frame, *code);
            return true;
        }
    }
    return false;
}

static uint64_t hash_instruction(uint64_t hash, const void *code, int offset)
{
    return vram_extend_hash(vram_extend_hash(hash, (uintptr_t)code), (unsigned)offset);
}

uint64_t vram_python_hash_frames(struct vram_python_iterator iterator)
{
    uint64_t hash = vram_python_cache_get_seed();
    const void *code;
    for (int offset; read_next_instruction(&iterator, &code, &offset);)
        hash = hash_instruction(hash, code, offset);
    return hash;
}

/* NULL for the interpreter's own trampolines, which have no line. */
static const struct vram_python_frame *find_frame(const void *code, int offset)
{
    uint64_t hash = hash_instruction(vram_python_cache_get_seed(), code, offset);
    struct vram_python_frame *frame = vram_python_cache_find(hash);
    if (frame)
        return frame;
    vram_python_cache_track_code(code);
    int line = PyCode_Addr2Line(code, offset);
    const void *const *path_and_function = &READ_FIELD(const void *, code, layout->code_path);
    if (line > 0 &&
        (frame = intern_frame(get_string_data(path_and_function[1]), get_string_data(path_and_function[0]), line)))
        vram_python_cache_add(hash, frame);
    return frame;
}

const struct vram_python_frame *vram_python_next_frame(struct vram_python_iterator *iterator)
{
    const struct vram_python_frame *frame = NULL;
    const void *code;
    for (int offset; !frame && read_next_instruction(iterator, &code, &offset);)
        frame = find_frame(code, offset);
    return frame;
}
