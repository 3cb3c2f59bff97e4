/* Random programs run twice on the mock: on its own allocator, and on libvram. Their results and errors are the same,
 * and with no memory pressure the run on libvram has no host wait and no order between streams that the other lacks.
 *
 * libvram is reached by relinking and through vram.h, or with the argument "preloaded" through the driver hooks.
 * VRAM_TEST_SEED is the first program, and VRAM_TEST_PROGRAMS their number. With one, both runs are printed. */
#include "environment.h"

#include "support/support.h"

#include <cuda.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_OBSERVATIONS = 16384, RUN_TIMEOUT_SECONDS = 60 };
enum mode { RELINKED, NATIVE, PRELOADED };

static struct transcript {
    size_t count;
    struct observation observations[MAX_OBSERVATIONS];
} * transcripts, *current_transcript;

void store_observation(struct observation observation)
{
    if (current_transcript->count == MAX_OBSERVATIONS)
        abort();
    current_transcript->observations[current_transcript->count++] = observation;
}

/* ---- vram.h as an allocator. No call of a program with native rules fails, so the codes need no translation. */

static cudaError_t malloc_natively(void **out, size_t bytes)
{
    return (cudaError_t)vram_malloc(out, bytes);
}

/* CUDA allocates on the stream's GPU, and vram.h on the current one. */
static cudaError_t malloc_async_natively(void **out, size_t bytes, cudaStream_t stream)
{
    CUcontext context = NULL;
    bool is_created = (uintptr_t)stream > (uintptr_t)cudaStreamPerThread;
    if (is_created && (cuStreamGetCtx(stream, &context) || cuCtxPushCurrent(context)))
        abort();
    vram_status status = vram_malloc_async(out, bytes, stream);
    if (is_created)
        cuCtxPopCurrent(NULL);
    return (cudaError_t)status;
}

static cudaError_t free_natively(void *block)
{
    return (cudaError_t)vram_free(block);
}

static cudaError_t free_async_natively(void *block, cudaStream_t stream)
{
    return (cudaError_t)vram_free_async(block, stream);
}

static struct allocator get_allocator(enum mode mode, bool uses_libvram)
{
    struct allocator allocator = uses_libvram && mode == RELINKED ? relinked_allocator : cuda_allocator;
    if (uses_libvram && mode == NATIVE) {
        allocator.malloc = malloc_natively;
        allocator.malloc_async = malloc_async_natively;
        allocator.free = free_natively;
        allocator.free_async = free_async_natively;
    }
    return allocator;
}

/* ---- Comparing two runs */

static void run_in_child(struct program program, enum mode mode, bool uses_libvram, bool verbose)
{
    int status = 0;
    current_transcript = &transcripts[uses_libvram];
    current_transcript->count = 0;
    pid_t child = fork();
    if (child == 0) {
        alarm(RUN_TIMEOUT_SECONDS);
        if (!verbose && !freopen("/dev/null", "w", stderr))
            abort();
        if (mode == PRELOADED && uses_libvram)
            setenv("VRAM_POOL", "on", 1);
        struct allocator allocator = get_allocator(mode, uses_libvram);
        program.allocator = &allocator;
        program.environment = start_environment(&allocator, mode == PRELOADED);
        program.has_native_rules = mode == NATIVE;
        register_exit_allocation();
        run_program(&program);
        exit(EXIT_SUCCESS);
    }
    if (waitpid(child, &status, 0) != child || status != 0)
        store_observation((struct observation){.description = "VIOLATION: the run died", .value = (unsigned)status});
}

static bool observations_agree(const struct observation *expected, const struct observation *actual)
{
    if (expected->description != actual->description || strstr(expected->description, "VIOLATION"))
        return false;
    return expected->kind == ORDER ? !(actual->value & ~(expected->value | expected->finished))
                                   : expected->value == actual->value;
}

static void compare_runs(struct program program, enum mode mode, bool verbose)
{
    static const struct observation end = {.description = "the end"};
    run_in_child(program, mode, false, verbose);
    run_in_child(program, mode, true, verbose);
    for (size_t i = 0; i < transcripts[0].count || i < transcripts[1].count; i++) {
        const struct observation *expected = i < transcripts[0].count ? &transcripts[0].observations[i] : &end;
        const struct observation *actual = i < transcripts[1].count ? &transcripts[1].observations[i] : &end;
        if (verbose)
            fprintf(stderr, "%4d %-50s %16" PRIx64 " %16" PRIx64 "\n", expected->step, expected->description,
                    expected->value, actual->value);
        if (!observations_agree(expected, actual))
            ck_abort_msg("VRAM_TEST_SEED=%" PRIu64 ", step %d. On libvram, %s: %#" PRIx64 ". On CUDA, %s: %#" PRIx64,
                         program.seed, expected->step, actual->description, actual->value, expected->description,
                         expected->value);
    }
}

static uint64_t get_setting(const char *name, uint64_t default_value)
{
    const char *value = getenv(name);
    return value ? strtoull(value, NULL, 10) : default_value;
}

/* Under memory pressure the GPUs have 256 MiB for the context, and about 1.3 times the live bytes. */
static void compare_programs(enum mode mode, bool has_memory_pressure)
{
    static const char *const machines[2][2] = {{"80G", "2x80G"}, {"1600M", "2x1600M"}};
    struct program program = {.max_live_bytes = has_memory_pressure ? GIB : 2 * GIB,
                              .has_memory_pressure = has_memory_pressure};
    uint64_t first = get_setting("VRAM_TEST_SEED", 1);
    uint64_t count = get_setting("VRAM_TEST_PROGRAMS", has_memory_pressure ? 60 : 120);
    transcripts = mmap(NULL, 2 * sizeof *transcripts, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    ck_assert(transcripts != MAP_FAILED);
    for (program.seed = first; program.seed < first + count; program.seed++) {
        program.gpu_count = program.seed % 3 == 0 ? 2 : 1;
        setenv("MOCK_GPUS", machines[has_memory_pressure][program.gpu_count - 1], 1);
        setenv("VRAM_TRACE", program.seed % 5 == 0 ? "2" : "0", 1);
        compare_runs(program, mode, count == 1);
    }
}

START_TEST(relinked)
{
    compare_programs(RELINKED, false);
}
END_TEST

START_TEST(relinked_under_memory_pressure)
{
    compare_programs(RELINKED, true);
}
END_TEST

START_TEST(native)
{
    compare_programs(NATIVE, false);
}
END_TEST

START_TEST(native_under_memory_pressure)
{
    compare_programs(NATIVE, true);
}
END_TEST

START_TEST(preloaded)
{
    compare_programs(PRELOADED, false);
}
END_TEST

START_TEST(preloaded_under_memory_pressure)
{
    compare_programs(PRELOADED, true);
}
END_TEST

int main(int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[1], "preloaded") == 0)
        return RUN_TESTS("differential", preloaded, preloaded_under_memory_pressure);
    return RUN_TESTS("differential", relinked, relinked_under_memory_pressure, native, native_under_memory_pressure);
}
