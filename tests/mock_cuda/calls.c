/* What every call goes through: the lock, counts, injected errors, the hook, and the life of the process. */
#include "model.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define AS_ENTRY(name, traits) {#name, traits},
static const struct {
    const char *name;
    int traits;
} calls[] = {CALLS(AS_ENTRY)};

enum { ANY_CALL = CALL_COUNT };

_Thread_local struct thread *current_thread;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_key_t thread_key;
static struct thread *threads;
static bool started, forked, unloading;
static uint64_t late_calls;
static cudaError_t sticky_error;
static const char *call_in_progress;
static void (*first_context_callback)(void);
static void (*violation_handler)(const char *);

static struct hook {
    mock_hook run;
    void *context;
} hook;

static struct injection {
    int call;
    uint64_t countdown; /* 0: none is planned */
    uint64_t failed;
    cudaError_t error;
    bool repeats;
} injection;

static int find_call_index(const char *name)
{
    if (!name)
        return ANY_CALL;
    for (int call = 0; call < CALL_COUNT; call++)
        if (strcmp(calls[call].name, name) == 0)
            return call;
    fprintf(stderr, "mock: no call is named %s\n", name);
    abort();
}

/* ---- The process and its threads */

static void end_thread(void *thread)
{
    lock();
    close_per_thread_streams(thread);
    unlock();
}

static void enter_child(void)
{
    forked = started && !machine.zero_cost;
    mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER; /* its holder may be gone */
}

static void set_up(void)
{
    read_machine();
    pthread_key_create(&thread_key, end_thread);
    pthread_atfork(NULL, NULL, enter_child);
}

struct thread *register_thread(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_up);
    struct thread *thread = calloc(1, sizeof *thread);
    if (!thread)
        abort();
    pthread_setspecific(thread_key, thread);
    pthread_mutex_lock(&mutex);
    thread->next = threads;
    threads = thread;
    pthread_mutex_unlock(&mutex);
    return current_thread = thread;
}

void lock(void)
{
    (void)get_thread();
    pthread_mutex_lock(&mutex);
    call_in_progress = "a kernel";
}

void unlock(void)
{
    pthread_mutex_unlock(&mutex);
}

/* As the real one, this is registered by the first call, so handlers registered before that run too late. */
static void unload(void)
{
    lock();
    unloading = true;
    unlock();
}

__attribute__((destructor)) static void write_summary(void)
{
    const char *path = getenv("MOCK_SUMMARY");
    FILE *file = path && !forked ? fopen(path, "w") : NULL;
    if (!file)
        return;
    for (int call = 0; call < CALL_COUNT; call++)
        if (mock_count_calls(calls[call].name))
            fprintf(file, "%s %" PRIu64 "\n", calls[call].name, mock_count_calls(calls[call].name));
    fprintf(file, "late_calls %" PRIu64 "\n", late_calls);
    for (int ordinal = 0; ordinal < machine.gpu_count; ordinal++)
        if (mock_has_context(ordinal))
            fprintf(file, "context %d\n", ordinal);
    fclose(file);
}

uint64_t next_serial(void)
{
    static _Atomic uint64_t serial = 100;
    return atomic_fetch_add_explicit(&serial, 1, memory_order_relaxed);
}

/* ---- A call */

cudaError_t violation(cudaError_t error, const char *format, ...)
{
    char message[400];
    int length = snprintf(message, sizeof message, "mock: %s ", call_in_progress);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message + length, sizeof message - (size_t)length, format, arguments);
    va_end(arguments);
    if (!violation_handler) {
        fprintf(stderr, "%s\n", message);
        abort();
    }
    violation_handler(message);
    return error;
}

static void run_hook(enum call call, bool returning)
{
    struct thread *thread = get_thread();
    struct hook current = hook;
    if (!current.run || !(calls[call].traits & BLOCKS) || thread->in_hook)
        return;
    unlock();
    thread->in_hook = true;
    current.run(calls[call].name, returning, current.context);
    thread->in_hook = false;
    lock();
}

static bool is_sticky(cudaError_t error)
{
    return error == cudaErrorIllegalAddress || error == cudaErrorAssert || error == cudaErrorMisalignedAddress ||
           error == cudaErrorLaunchFailure;
}

static cudaError_t injected_error(enum call call)
{
    if (!injection.countdown || (injection.call != ANY_CALL && injection.call != (int)call) || --injection.countdown)
        return cudaSuccess;
    injection.countdown = injection.repeats;
    injection.failed++;
    if (is_sticky(injection.error))
        sticky_error = injection.error;
    return injection.error;
}

static cudaError_t process_error(int traits)
{
    if (!started) {
        started = true;
        atexit(unload);
    }
    if (unloading) {
        late_calls++;
        return cudaErrorCudartUnloading;
    }
    if (traits & NO_DRIVER)
        return cudaSuccess;
    if (forked)
        return cudaErrorInitializationError;
    if (machine.driver_error)
        return machine.driver_error;
    return traits & (CONTEXT | STICKY) ? sticky_error : cudaSuccess;
}

void announce_first_context(void)
{
    if (first_context_callback && !get_thread()->depth)
        first_context_callback();
}

bool enter(enum call call, cudaError_t *entry_error)
{
    int traits = calls[call].traits;
    if (traits & CONTEXT)
        announce_first_context();
    count_call(call);
    lock();
    run_hook(call, false);
    call_in_progress = calls[call].name;
    if (get_thread()->in_destructor) {
        *entry_error = violation(cudaErrorNotPermitted, "is called from a user object's destructor");
        return false;
    }
    if ((*entry_error = process_error(traits)))
        return false;
    if ((*entry_error = injected_error(call)) && !(traits & ALWAYS_RUNS))
        return false;
    cudaError_t error = traits & CONTEXT ? bind_context() : cudaSuccess;
    if (!error && traits & UNSAFE)
        error = check_unsafe_call();
    if (error)
        *entry_error = error;
    return !error;
}

cudaError_t leave(enum call call, cudaError_t entry_error, cudaError_t result)
{
    cudaError_t error = entry_error ? entry_error : result;
    run_hook(call, true);
    unlock();
    if (error && error != cudaErrorNotReady && !(calls[call].traits & DRIVER))
        get_thread()->last_error = error;
    return error;
}

static cudaError_t peek_error(enum call call)
{
    count_call(call);
    if (machine.zero_cost)
        return get_thread()->last_error;
    lock();
    cudaError_t persistent_error = process_error(0);
    unlock();
    return persistent_error ? persistent_error : get_thread()->last_error;
}

cudaError_t cudaPeekAtLastError(void)
{
    return peek_error(CALL_cudaPeekAtLastError);
}

cudaError_t cudaGetLastError(void)
{
    cudaError_t error = peek_error(CALL_cudaGetLastError);
    get_thread()->last_error = cudaSuccess;
    return error;
}

/* ---- Controls */

const char *mock_get_call_name(int index)
{
    return index < CALL_COUNT ? calls[index].name : NULL;
}

uint64_t mock_count_calls(const char *call)
{
    int requested = find_call_index(call);
    uint64_t count = 0;
    lock();
    for (struct thread *thread = threads; thread; thread = thread->next)
        for (int each = 0; each < CALL_COUNT; each++)
            if (requested == ANY_CALL || requested == each)
                count += thread->calls[each];
    unlock();
    return count;
}

void mock_reset_calls(void)
{
    lock();
    for (struct thread *thread = threads; thread; thread = thread->next)
        for (int call = 0; call < CALL_COUNT; call++)
            thread->calls[call] = 0;
    unlock();
}

uint64_t mock_count_late_calls(void)
{
    lock();
    uint64_t count = late_calls;
    unlock();
    return count;
}

static uint64_t replace_injection(struct injection planned)
{
    lock();
    uint64_t failed = injection.failed;
    injection = planned;
    unlock();
    return failed;
}

void mock_fail_once(const char *call, uint64_t nth, cudaError_t error)
{
    replace_injection((struct injection){.call = find_call_index(call), .countdown = nth, .error = error});
}

void mock_fail_from(const char *call, uint64_t nth, cudaError_t error)
{
    replace_injection(
        (struct injection){.call = find_call_index(call), .countdown = nth, .error = error, .repeats = true});
}

uint64_t mock_stop_failing(void)
{
    return replace_injection((struct injection){0});
}

void mock_set_sticky_error(cudaError_t sticky)
{
    lock();
    sticky_error = sticky;
    unlock();
}

void mock_on_blocking_call(mock_hook run, void *context)
{
    lock();
    hook = (struct hook){run, context};
    unlock();
}

void mock_on_first_context(void (*announce)(void))
{
    first_context_callback = announce;
}

cudaError_t mock_bind_context(void)
{
    if (get_thread()->depth && machine.zero_cost)
        return cudaSuccess;
    announce_first_context();
    lock();
    cudaError_t error = process_error(CONTEXT);
    if (!error)
        error = bind_context();
    unlock();
    return error;
}

void mock_set_last_error(cudaError_t error)
{
    get_thread()->last_error = error;
}

/* Takes no lock, so that a fixture can call it before the test has described its machine. */
void mock_on_violation(void (*handler)(const char *message))
{
    violation_handler = handler;
}
