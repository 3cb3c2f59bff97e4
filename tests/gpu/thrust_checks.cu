/* vram.hpp with real kernels. Usage: thrust-checks containers|capture|time */
#include <vram.hpp>

#include <thrust/copy.h>
#include <thrust/device_vector.h>
#include <thrust/host_vector.h>
#include <thrust/reduce.h>
#include <thrust/sequence.h>
#include <thrust/sort.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#define REQUIRE(condition) ((condition) ? (void)0 : (std::printf("line %d: %s\n", __LINE__, #condition), std::exit(1)))

using pooled_vector = thrust::device_vector<int, vram::allocator<int>>;

__global__ void store_after_delay(int *target, int value)
{
    for (long long start = clock64(); clock64() - start < 100000000;) {
    }
    *target = value;
}

/* Each new vector gets a block that a slow kernel of the previous owner has yet to write. */
static void check_containers(cudaStream_t stream)
{
    vram::allocator<int> allocator(stream);
    thrust::host_vector<int> on_host(1000, 7);
    pooled_vector source(on_host);
    for (int pass = 0; pass < 2; pass++) { /* loading a kernel in the first pass synchronizes */
        for (int constructor = 0; constructor < 4; constructor++) {
            pooled_vector vector(allocator);
            int *stale = allocator.allocate(1000).get();
            store_after_delay<<<1, 1, 0, stream>>>(stale, -1);
            allocator.deallocate(thrust::device_pointer_cast(stale), 1000);
            if (constructor == 0)
                vector = pooled_vector(1000, 7, allocator);
            else if (constructor == 1)
                vector = on_host;
            else if (constructor == 2)
                vector.assign(source.begin(), source.end());
            else
                vector.resize(1000, 7);
            REQUIRE(cudaDeviceSynchronize() == cudaSuccess);
            REQUIRE(vector.data().get() == stale);
            REQUIRE(thrust::reduce(vector.begin(), vector.end()) == 7000);
            vector.push_back(1);
            vector.insert(vector.begin(), 2);
            REQUIRE(thrust::reduce(vector.begin(), vector.end()) == 7003);
        }
    }
}

static void check_capture(cudaStream_t stream)
{
    vram::allocator<int> allocator(stream);
    pooled_vector keys(100000, allocator);
    auto policy = thrust::cuda::par_nosync(allocator).on(stream);
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    REQUIRE(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal) == cudaSuccess);
    thrust::sort(policy, keys.begin(), keys.end());
    REQUIRE(cudaStreamEndCapture(stream, &graph) == cudaSuccess);
    REQUIRE(cudaGraphInstantiate(&executable, graph, 0) == cudaSuccess);
    for (int launch = 0; launch < 3; launch++) {
        thrust::sequence(policy, keys.begin(), keys.end(), launch, -1);
        REQUIRE(cudaGraphLaunch(executable, stream) == cudaSuccess);
        REQUIRE(thrust::is_sorted(policy, keys.begin(), keys.end()));
    }
}

struct is_odd {
    __device__ bool operator()(int key) const
    {
        return key & 1;
    }
};

/* The median microseconds of a step that makes two vectors, sorts one and filters it into the other. */
template <typename Allocator, typename Policy> static double time_loop(size_t count, Allocator allocator, Policy policy)
{
    using clock = std::chrono::steady_clock;
    std::vector<double> samples;
    for (int step = 0; step < 101; step++) {
        auto start = clock::now();
        {
            thrust::device_vector<int, Allocator> keys(count, allocator), odd_keys(count, allocator);
            thrust::sequence(policy, keys.begin(), keys.end(), step, -1);
            thrust::sort(policy, keys.begin(), keys.end());
            auto end = thrust::copy_if(policy, keys.begin(), keys.end(), odd_keys.begin(), is_odd());
            REQUIRE(static_cast<size_t>(end - odd_keys.begin()) == count / 2);
        }
        samples.push_back(std::chrono::duration<double, std::micro>(clock::now() - start).count());
    }
    std::sort(samples.begin(), samples.end());
    return samples[samples.size() / 2];
}

static void time_loops(cudaStream_t stream)
{
    vram::allocator<int> pooled(stream);
    for (size_t count : {10000, 1000000, 30000000}) {
        double default_us = time_loop(count, thrust::device_allocator<int>(), thrust::cuda::par.on(stream));
        double pooled_us = time_loop(count, pooled, thrust::cuda::par(pooled).on(stream));
        std::printf("%9zu keys: %8.0f us a step with Thrust's allocator, %8.0f with vram::allocator\n", count,
                    default_us, pooled_us);
    }
}

int main(int argc, char **argv)
{
    cudaStream_t stream;
    REQUIRE(argc == 2 && cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) == cudaSuccess);
    if (!std::strcmp(argv[1], "containers"))
        check_containers(stream);
    else if (!std::strcmp(argv[1], "capture"))
        check_capture(stream);
    else
        time_loops(stream);
}
