#include "readers/bytes/unsupported.h"

#include "base/compiler.h"
#include "readers/scan.h"
#include "trace/file_format.h"

#define COMPRESSED(tool) true, "it is compressed with " tool ". Unpack it, as in: " tool " -dc FILE | vram report -"
#define USE_SNAPSHOT \
    "Call torch.cuda.memory._record_memory_history(), and later torch.cuda.memory._dump_snapshot(path)."
#define USE_PRELOAD "To record the program's GPU memory, use: vram run --preload -- PROGRAM"

static const struct unsupported_format magic_numbers[] = {
    {"\3757zXZ", COMPRESSED("xz")},
    {"\x28\xB5\x2F\xFD", COMPRESSED("zstd")},
    {"\x50\x2A\x4D\x18", COMPRESSED("zstd")}, /* pzstd starts with a skippable frame */
    {"\x04\x22\x4D\x18", COMPRESSED("lz4")},
    {"\x89LZO", COMPRESSED("lzop")},
    {"LZIP\x01", COMPRESSED("lzip")},
    {"\x1F\x9D", COMPRESSED("gzip")}, /* compress */
    {"\x1F\x8B", true, "it is compressed with gzip twice. Unpack it once, as in: gzip -dc FILE | vram report -"},
    {"7z\xBC\xAF", true, "it is a 7z archive. Unpack it, and name the directory."},
    {VRAM_BUFFER_MAGIC, true, "it is a log's buffer file, and of no use without that log beside it."},
    {"version https://git-lfs", true, "it is a Git LFS pointer, not the file itself. Fetch that with: git lfs pull"},
    {"\177ELF", false, "it is a program, not a log. To trace a program, use: vram run -- PROGRAM"},
    {"SQLite format 3", false, "it is an SQLite database, such as Nsight Systems exports. " USE_PRELOAD},
    {"NVIDIA Tegra Profiler Report", false, "it is a report of Nsight Systems. " USE_PRELOAD},
};

static const struct unsupported_format text_signatures[] = {
    {"\"traceEvents\"", false,
     "it is a trace for Chrome or Perfetto, such as PyTorch's profiler writes. For PyTorch, record a memory snapshot "
     "instead. " USE_SNAPSHOT},
    {"\"device_traces\"", true, "it is a PyTorch snapshot that was saved as JSON. Use the pickle. " USE_SNAPSHOT},
    {"\"segment_type\"", true, "it is a PyTorch snapshot that was saved as JSON. Use the pickle. " USE_SNAPSHOT},
    {"PyTorch CUDA memory summary", false, "it is PyTorch's memory summary, which has only totals. " USE_SNAPSHOT},
    {"CUDA out of memory. Tried to allocate", false,
     "it has PyTorch's out-of-memory message, but no allocations. " USE_SNAPSHOT},
    {"RMM LOG BEGIN", false,
     "it is RMM's debug log, which lists no allocations. Record its CSV with rmm.reinitialize(logging=True, "
     "log_file_name=\"rmm.csv\"), or in C++ with logging_resource_adaptor."},
    {"Event Type,Device ID,Address,", true,
     "it is the twelve-column CSV of RMM before 0.13, which is not supported. Record with a later RMM's "
     "rmm.reinitialize(logging=True, log_file_name=\"rmm.csv\")."},
    {"bfc_allocator.cc:", false,
     "it is output of the BFC allocator of TensorFlow or JAX. " USE_PRELOAD
     " (with TF_GPU_ALLOCATOR=cuda_malloc_async or XLA_PYTHON_CLIENT_ALLOCATOR=platform to see each block)"},
    {"\"allocator_ref\"", false, "it is an Umpire replay. " USE_PRELOAD},
    {"NVIDIA-SMI ", false, "it is output of nvidia-smi, which has only totals. " USE_PRELOAD},
    {"memory.used [MiB]", false, "it is output of nvidia-smi, which has only totals. " USE_PRELOAD},
    {"mem_heap_B=", false, "it is a profile of host memory by Massif. " USE_PRELOAD},
};

static bool is_text(char c)
{
    return (c >= ' ' && c <= '~') || c == '\t' || c == '\n' || c == '\r';
}

/* A zero between two characters is UTF-16 with no byte order mark, whose zeros are dropped like any control character.
 * A terminator follows the data. */
static bool is_binary_at(const char *data, size_t i)
{
    if (data[i] == '\0' && i > 0 && is_text(data[i - 1]) && is_text(data[i + 1]))
        return false;
    return (unsigned char)data[i] < '\a' || (data[i] > '\r' && data[i] < '\x1B');
}

static bool is_binary(const char *data, size_t length)
{
    /* A log that was emptied while its program ran starts with zeros. */
    size_t first = 0;
    while (first < length && data[first] == '\0')
        first++;
    size_t controls = first == length ? first : 0;
    for (size_t i = first; i < length; i++)
        controls += is_binary_at(data, i);
    return controls > length / 32 + 1 && !memmem(data, length, "DeviceId", strlen("DeviceId"));
}

static bool is_tar(const char *data, size_t length)
{
    enum { MAGIC_OFFSET = 257 };
    return length > MAGIC_OFFSET && starts_with(data + MAGIC_OFFSET, "ustar") && memchr(data, '\0', MAGIC_OFFSET);
}

/* Checkpoints are zip archives too, and often lie beside logs: "run.zip" and "run.log.br", but not "model.pt". */
static bool is_named_like_a_log(const char *path)
{
    static const char *const parts[] = {".log", ".csv", ".trace", ".txt", ".pickle", ".zip", ".xls", ".ods", NULL};
    const char *slash = strrchr(path, '/');
    return contains_any(slash ? slash : path, parts);
}

const struct unsupported_format *identify_unsupported_data(const char *path, const char *data, size_t length)
{
#define ZIP "it is a zip archive or a workbook. Unpack it, or save the sheet as CSV."
#define BINARY "it is binary data, not a log. " KNOWN_FORMATS
    static const struct unsupported_format zip[] = {{NULL, false, ZIP}, {NULL, true, ZIP}};
    static const struct unsupported_format binary[] = {{NULL, false, BINARY}, {NULL, true, BINARY}};
    static const struct unsupported_format tar = {NULL, true,
                                                  "it is a tar archive. Unpack it, and name the directory."};
    static const struct unsupported_format bzip2 = {NULL, COMPRESSED("bzip2")};
    for (size_t i = 0; i < VRAM_COUNT(magic_numbers); i++)
        if (starts_with(data, magic_numbers[i].signature))
            return &magic_numbers[i];
    const char *at = data;
    if (skip_pattern(&at, "BZh91AY"))
        return &bzip2;
    if (starts_with(data, "PK\x03\x04"))
        return &zip[is_named_like_a_log(path)];
    if (is_tar(data, length))
        return &tar;
    return is_binary(data, length) ? &binary[is_named_like_a_log(path)] : NULL;
}

const struct unsupported_format *identify_unsupported_text(const char *text)
{
    for (size_t i = 0; i < VRAM_COUNT(text_signatures); i++)
        if (strstr(text, text_signatures[i].signature))
            return &text_signatures[i];
    return NULL;
}
