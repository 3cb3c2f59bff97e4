/* Measures one allocator on one workload, for `run`. A process serves one allocator, as some are singletons.
 *
 *     worker MODULE ALLOCATOR ACTION WORKLOAD [NAME=NUMBER...]
 *
 * ACTION is time or instructions (see timing.h), growth, limit or fixed-limit.
 * WORKLOAD is one-block, churn:BLOCKS:MAX_BYTES, handover:BLOCKS:MAX_BYTES, generated:SHAPE:SEED or log:PATH.
 * The names are those of `struct arrangement`. Threads share out a churn's blocks. */
#include "mock.h"
#include "support/support.h"
#include "timing.h"
#include "util/memory.h"

#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { CHURN_MIN_BYTES = 256 };
static const size_t ample_gpu_bytes = 1024 * GIB;

struct job {
    struct runner runners[MAX_THREADS];
    const struct allocator *allocator;
    struct arrangement arrangement;
    bool fixed;
};

static _Noreturn void exit_with_error(const char *problem, const char *detail)
{
    fprintf(stderr, "worker: %s: %s\n", problem, detail);
    exit(2);
}

static const struct allocator *load_allocator(const char *path, const char *name)
{
    /* Lazily, because PyTorch imports calls that the mock lacks and that its allocator never makes. */
    void *module = dlopen(path, RTLD_LAZY);
    const struct allocator *allocator = module ? dlsym(module, "allocators") : NULL;
    if (!allocator)
        exit_with_error("cannot load the module", dlerror());
    for (; allocator->name; allocator++)
        if (strcmp(allocator->name, name) == 0)
            return allocator;
    exit_with_error("no such allocator", name);
}

static uint64_t next_number(char **fields)
{
    const char *field = strsep(fields, ":");
    uint64_t number = field ? strtoull(field, NULL, 10) : 0;
    if (!number)
        exit_with_error("the workload lacks a positive number", field ? field : "at its end");
    return number;
}

static void arrange(struct arrangement *arrangement, char *option)
{
    const char *name = strsep(&option, "=");
    size_t *field = strcmp(name, "threads") == 0   ? &arrangement->threads
                    : strcmp(name, "streams") == 0 ? &arrangement->streams
                    : strcmp(name, "work_ns") == 0 ? &arrangement->work_ns
                    : strcmp(name, "tail") == 0    ? &arrangement->tail
                                                   : NULL;
    if (field)
        *field = next_number(&option);
    size_t streams = arrangement->streams;
    if (!field || arrangement->threads > MAX_THREADS || streams > MAX_STREAMS || (streams & (streams - 1)))
        exit_with_error("no such option, or a bad value", name);
}

static void load_workload(struct job *job, char *fields)
{
    const char *kind = strsep(&fields, ":");
    struct runner *runners = job->runners;
    size_t *threads = &job->arrangement.threads;
    if (strcmp(kind, "one-block") == 0) {
        runners->workload = one_block_workload(MIB);
    } else if (strcmp(kind, "churn") == 0) {
        size_t blocks = next_number(&fields), max_bytes = next_number(&fields);
        for (size_t i = 0; i < *threads; i++)
            runners[i].workload = churn_workload(vram_max(blocks / *threads, 1), CHURN_MIN_BYTES, max_bytes, i + 1);
    } else if (strcmp(kind, "handover") == 0) {
        size_t blocks = next_number(&fields), max_bytes = next_number(&fields);
        *threads = 2;
        runners[0].slots = runners[1].slots = allocate_zeroed(blocks, sizeof(void *));
        for (size_t i = 0; i < *threads; i++)
            runners[i].workload = handover_workload(blocks, CHURN_MIN_BYTES, max_bytes, i == 1);
    } else if (fields && strcmp(kind, "generated") == 0) {
        const char *shape = strsep(&fields, ":");
        runners->workload = generated_workload(shape, next_number(&fields));
    } else if (fields && strcmp(kind, "log") == 0) {
        runners->workload = logged_workload(fields);
    }
    for (size_t i = 0; i < *threads; i++) {
        if (!runners[i].workload.count)
            exit_with_error("no such workload, or not for threads", kind);
        runners[i].allocator = job->allocator;
        prepare_runner(&runners[i], job->arrangement.streams);
    }
}

static void *do_nothing(void *argument)
{
    return argument;
}

static void start_unlimited(const struct job *job)
{
    /* Every CUDA program has threads, and until there is one glibc's mutexes skip their atomic instructions. */
    pthread_t thread;
    if (pthread_create(&thread, NULL, do_nothing, NULL) == 0)
        pthread_join(thread, NULL);

    if (!job->allocator->start(0, false))
        exit_with_error("cannot start", job->allocator->name);
}

static bool replay_trace(const struct job *job)
{
    const struct runner *runner = job->runners;
    return job->allocator->replay(runner->workload.steps, runner->workload.trace_count, runner->slots, runner->streams);
}

static void print_growth(const char *when, const struct workload *trace)
{
    printf("%s_reserved=%f %s_driver_calls=%f %s_maps=%f ", when,
           (double)mock_get_peak_bytes(0) / (double)trace->peak_live_bytes, when,
           (double)(mock_count_calls("cudaMalloc") + mock_count_calls("cudaFree")), when,
           (double)(mock_count_calls("cuMemMap") + mock_count_calls("cuMemUnmap")));
}

/* Prints figures of the first pass and of all ten, and the device waits in 1,000 calls of the tenth. */
static void measure_growth(struct job *job)
{
    struct runner *runner = job->runners;
    const struct workload *trace = &runner->workload;
    start_unlimited(job);
    advance(runner, trace->trace_count);
    print_growth("first", trace);
    advance(runner, (WARM_PASSES - 1) * trace->count - trace->trace_count);
    uint64_t waits = mock_count_calls("cudaFreeOneByte");
    advance(runner, trace->count);
    print_growth("warm", trace);
    printf("waits=%f\n", 1000 * (double)(mock_count_calls("cudaFreeOneByte") - waits) / (double)trace->count);
}

static bool works_under_limit(size_t limit_bytes, void *context)
{
    const struct job *job = context;
    pid_t child = fork();
    if (child == 0) {
        /* Running out is expected here, and each allocator would explain it. */
        if (!freopen("/dev/null", "w", stderr) || !freopen("/dev/null", "w", stdout))
            _exit(2);
        mock_use_zero_cost(vram_round_up(limit_bytes, 2 * MIB)); /* a GPU has whole pages */
        _exit(job->allocator->start(limit_bytes, job->fixed) && replay_trace(job) ? 0 : 1);
    }
    int status;
    if (child < 0 || waitpid(child, &status, 0) < 0 || !WIFEXITED(status) || WEXITSTATUS(status) > 1)
        exit_with_error("a trial crashed", job->allocator->name);
    return WEXITSTATUS(status) == 0;
}

/* Prints the smallest limit over peak live bytes, or 0 if there is none. */
static void measure_limit(struct job *job, bool fixed)
{
    job->fixed = fixed;
    size_t limit_bytes = smallest_limit_bytes(&job->runners->workload, works_under_limit, job);
    printf("%s=%f\n", fixed ? "fixed_limit" : "limit",
           (double)limit_bytes / (double)job->runners->workload.peak_live_bytes);
}

/* Looks cuInit up, as cudart does: only then do the hooks, if loaded, know that they will see every stream. */
static void initialize_driver(void)
{
    CUresult (*initialize)(unsigned flags) = NULL;
    if (cuGetProcAddress("cuInit", (void **)&initialize, CUDA_VERSION, 0, NULL) || initialize(0) ||
        cuCtxSetCurrent(NULL)) /* as on each thread's first call to cudart */
        exit_with_error("cannot initialize", "the mock driver");
}

int main(int argc, char **argv)
{
    if (argc < 5)
        exit_with_error("usage", "worker MODULE ALLOCATOR ACTION WORKLOAD [NAME=NUMBER...]");
    static struct job job;
    job.arrangement.threads = 1;
    for (int i = 5; i < argc; i++)
        arrange(&job.arrangement, argv[i]);
    const char *action = argv[3];
    initialize_driver();
    cudaSetDevice(0);                    /* the zero-cost calls would not make a context */
    mock_use_zero_cost(ample_gpu_bytes); /* a module may call CUDA as it loads */
    job.allocator = load_allocator(argv[1], argv[2]);
    load_workload(&job, argv[4]);

    if (strcmp(action, "time") == 0) {
        start_unlimited(&job);
        serve_slices(job.runners, &job.arrangement);
    } else if (strcmp(action, "instructions") == 0) {
        start_unlimited(&job);
        run_counted_calls(job.runners);
    } else if (!job.runners->workload.trace_count) {
        exit_with_error("memory is measured on traces only", argv[4]);
    } else if (strcmp(action, "growth") == 0) {
        measure_growth(&job);
    } else if (strcmp(action, "limit") == 0 || strcmp(action, "fixed-limit") == 0) {
        measure_limit(&job, action[0] == 'f');
    } else {
        exit_with_error("no such action", action);
    }
    return 0;
}
