/* Sorts new keys in a loop on one stream. After the first step the host neither waits for the GPU nor calls cudaMalloc:
 * Thrust's temporary storage comes from the pool, in stream order.
 *   nvcc examples/thrust_sort.cu $(pkg-config --cflags --libs vram) */
#include <vram.hpp>

#include <thrust/device_vector.h>
#include <thrust/sort.h>
#include <thrust/tabulate.h>

#include <cstdio>

struct hash_index {
    unsigned seed;

    __device__ unsigned operator()(size_t index) const
    {
        return (static_cast<unsigned>(index) + seed) * 2654435761u;
    }
};

static bool sort_repeatedly(cudaStream_t stream, unsigned step_count)
{
    vram::allocator<unsigned> allocator(stream);
    thrust::device_vector<unsigned, vram::allocator<unsigned>> keys(1 << 20, allocator);
    auto policy = thrust::cuda::par_nosync(allocator).on(stream);
    for (unsigned step = 0; step < step_count; step++) {
        vram_mark("step");
        thrust::tabulate(policy, keys.begin(), keys.end(), hash_index{step});
        thrust::sort(policy, keys.begin(), keys.end());
    }
    return thrust::is_sorted(policy, keys.begin(), keys.end());
}

int main()
try {
    cudaStream_t stream = nullptr;
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    bool is_sorted = sort_repeatedly(stream, 100);
    cudaStreamDestroy(stream);

    vram_stats stats;
    vram_device_stats(nullptr, &stats);
    std::printf("%s: %lu allocations, %lu from the driver, %lu device synchronizations\n",
                is_sorted ? "sorted" : "NOT sorted", stats.allocations, stats.driver_allocations, stats.device_waits);
    return !is_sorted;
} catch (const std::exception &error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
