// Frees from C++ static and thread-local destructors, which run both before and after CUDA's own teardown.
#include "mock.h"
#include "vram.h"

#include <cstdio>
#include <cstdlib>

namespace
{

void require(bool holds, const char *what)
{
    if (holds)
        return;
    std::fprintf(stderr, "%s: %s\n", what, vram_last_error());
    std::_Exit(EXIT_FAILURE);
}

struct Buffer {
    float *data = nullptr;

    void allocate()
    {
        require(vram_malloc_async(&data, 4096, cudaStreamPerThread) == VRAM_OK, "allocation");
    }
    ~Buffer()
    {
        require(vram_free_async(data, cudaStreamPerThread) == VRAM_OK, "free");
    }
};

struct LastDestroyed {
    ~LastDestroyed()
    {
        require(vram_shutdown() == VRAM_OK, "shutdown");
        require(mock_count_late_calls() == 0, "CUDA was called after its teardown");
    }
} last_destroyed;

Buffer built_before_cuda;

} // namespace

int main()
{
    built_before_cuda.allocate();
    static Buffer built_after_cuda;
    built_after_cuda.allocate();
    thread_local Buffer of_the_thread;
    of_the_thread.allocate();
}
