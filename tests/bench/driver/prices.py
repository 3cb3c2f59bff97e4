"""What CUDA's calls cost on a GPU, in nanoseconds. docs/benchmarks.md names the sources."""

WAIT_NS = 10_000
ANY_OTHER_NS = 10
PRICES_NS = {
    "cudaEventRecord": 90,
    "cudaStreamWaitEvent": 90,
    "cuCtxRecordEvent": 90,
    "cudaEventQuery": 80,
    "cudaStreamQuery": 80,
    "cudaEventCreateWithFlags": 45,
    "cudaEventDestroy": 45,
    "cudaDeviceSynchronize": WAIT_NS,
    "cudaFreeOneByte": WAIT_NS,
    "cudaStreamSynchronize": WAIT_NS,
    "cudaEventSynchronize": WAIT_NS,
    "cudaMemGetInfo": WAIT_NS,
    "cudaMalloc": WAIT_NS,
    "cudaFree": WAIT_NS,
}


def charge_ns(calls: dict[str, float]) -> float:
    return sum(count * PRICES_NS.get(name, ANY_OTHER_NS) for name, count in calls.items())
