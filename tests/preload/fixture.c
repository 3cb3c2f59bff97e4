#include "fixture.h"

#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

CUcontext use_gpu(int ordinal)
{
    CUcontext context;
    assert_driver(cuDevicePrimaryCtxRetain(&context, ordinal));
    assert_driver(cuCtxSetCurrent(context));
    return context;
}

void start_on_gpu(const char *const *settings)
{
    setenv("LD_PRELOAD", "libvram_preload.so", true); /* the suite links it, and stands for a preloaded program */
    set_environment(settings);
    capture_stderr();
    assert_driver(cuInit(0));
    use_gpu(0);
}

const char *run_in_child(void (*program)(void), int status)
{
    int result;
    capture_stderr();
    if (fork() == 0) {
        program();
        exit(status);
    }
    wait(&result);
    ck_assert_int_eq(WIFSIGNALED(result) ? 128 + WTERMSIG(result) : WEXITSTATUS(result), status);
    return captured_stderr();
}

CUdeviceptr allocate(size_t bytes)
{
    CUdeviceptr address;
    assert_driver(cuMemAlloc(&address, bytes));
    return address;
}

CUmemGenericAllocationHandle create_handle(size_t bytes, CUmemLocationType place)
{
    CUmemGenericAllocationHandle handle;
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location.type = place};
    assert_driver(cuMemCreate(&handle, bytes, &properties, 0));
    return handle;
}

void check_logged(const char *start, const char *const *parts)
{
    const char *text = captured_stderr();
    ck_assert_msg(count_of(text, start) == 1, "not exactly one \"%s\" in:\n%.2000s", start, text);
    text = strstr(text, start);
    char *line = strndup(text, strcspn(text, "\n") + 1);
    for (; *parts; parts++)
        assert_contains(line, *parts);
    free(line);
}

void assert_no_block_logged(void)
{
    const char *text = captured_stderr();
    ck_assert_msg(!strstr(text, "DeviceData"), "logged:\n%.2000s", text);
}
