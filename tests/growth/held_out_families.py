"""Program families that measure the growth detector. Do not choose its thresholds on these."""

import random
from collections import deque
from collections.abc import Iterator

from programs import KIB, MIB, Family, LogWriter, choose_size


def training(log: LogWriter, rng: random.Random, _step_count: int) -> Iterator[None]:
    """Activations of varying length, gradients, and optimizer state that the first step allocates."""
    weight_sizes = [choose_size(rng, MIB, 64 * MIB) for _ in range(rng.randint(2, 6))]
    for size in weight_sizes:
        log.allocate(size, "model.c:1")
    optimizer_state: list[int] = []
    while True:
        yield
        length = rng.randint(64, 1024)
        activations = [log.allocate(length * 64 * KIB, "forward.c:1") for _ in weight_sizes]
        gradients = []
        for size in weight_sizes:
            gradients.append(log.allocate(size, "backward.c:1"))
            log.free(activations.pop())
        optimizer_state = optimizer_state or [log.allocate(size, "optimizer.c:1") for size in 2 * weight_sizes]
        log.free(*gradients)


def epochs_with_validation(log: LogWriter, rng: random.Random, step_count: int) -> Iterator[None]:
    """Keeps a metric per step until the epoch ends, then validates and replaces a checkpoint."""
    epoch_length, metrics = step_count // rng.randint(3, 8), []
    checkpoint = log.allocate(200 * MIB, "checkpoint.c:1")
    while True:
        yield
        log.free(log.allocate(rng.randint(50, 90) * MIB, "train.c:1"))
        metrics.append(log.allocate(512, "metrics.c:1"))
        if len(metrics) == epoch_length:
            log.free(*[log.allocate(rng.randint(1, 300) * MIB, "validate.c:1") for _ in range(5)], *metrics)
            metrics.clear()
            previous, checkpoint = checkpoint, log.allocate(200 * MIB, "checkpoint.c:1")
            log.free(previous)


def request_server(log: LogWriter, rng: random.Random, step_count: int) -> Iterator[None]:
    """Requests arrive at random and live for an exponentially distributed number of steps."""
    mean_lifetime, deadlines = rng.uniform(1, step_count / 15), dict[int, float]()
    for step in range(step_count + 1):
        yield
        for _ in range(rng.randint(0, 4)):
            deadlines[log.allocate(choose_size(rng, 64 * KIB), "request.c:1")] = step + rng.expovariate(
                1 / mean_lifetime
            )
        for address in [address for address, deadline in deadlines.items() if deadline <= step]:
            del deadlines[address]
            log.free(address)


def token_decoding(log: LogWriter, rng: random.Random, step_count: int) -> Iterator[None]:
    """Key-value buffers that grow by concatenation, and restart with each sequence."""
    buffers = [log.allocate(64 * KIB, "attention.c:1") for _ in range(rng.randint(1, 4))]
    while True:
        for length in range(1, rng.randint(3, step_count // 4)):
            yield
            for layer, previous in enumerate(buffers):
                buffers[layer] = log.allocate(length * 64 * KIB, "attention.c:1")
                log.free(previous)


def memoized_plans(log: LogWriter, rng: random.Random, step_count: int) -> Iterator[None]:
    """A plan is cached for each of a bounded set of shapes, which occur at random."""
    shape_count, planned = rng.randint(2, step_count // 6), set()
    while True:
        yield
        shape = rng.randint(1, shape_count)
        if shape not in planned:
            planned.add(shape)
            log.allocate(shape * 256 * KIB, "plan.c:1")
        log.free(log.allocate(shape * MIB, "transform.c:1"))


def adaptive_mesh(log: LogWriter, rng: random.Random, _step_count: int) -> Iterator[None]:
    """Every few steps all patches are rebuilt, with a count that varies around a mean."""
    mean_count, interval, patches = rng.randint(4, 16), rng.randint(2, 10), list[int]()
    while True:
        count = round(mean_count * rng.uniform(0.7, 1.3))
        previous, patches = patches, [log.allocate(rng.randint(1, 16) * MIB, "regrid.c:1") for _ in range(count)]
        log.free(*previous)
        for _ in range(interval):
            yield
            log.free(log.allocate(4 * MIB, "flux.c:1"))


def producer_consumer(log: LogWriter, rng: random.Random, _step_count: int) -> Iterator[None]:
    """One thread fills a bounded queue and another drains it, each at a random rate."""
    capacity, size, queue = rng.randint(2, 8), choose_size(rng, MIB), deque[int]()
    while True:
        log.thread = 1
        yield
        log.thread = 2
        for _ in range(min(rng.randint(0, 3), capacity - len(queue))):
            queue.append(log.allocate(size, "producer.c:1"))
        log.thread = 3
        for _ in range(min(rng.randint(0, 3), len(queue))):
            log.free(log.allocate(2 * size, "consumer.c:1"), queue.popleft())


def phased_solver(log: LogWriter, rng: random.Random, step_count: int) -> Iterator[None]:
    """A long assembly, then phases that each allocate their own vectors and free the previous phase's."""
    for _ in range(rng.randint(5, 60)):
        staging = log.allocate(16 * MIB, "assemble.c:1")
        log.allocate(choose_size(rng, MIB, 16 * MIB), "assemble.c:2")
        log.free(staging)
    phase_length, vectors = step_count // rng.randint(2, 4), list[int]()
    for step in range(step_count + 1):
        yield
        if step % phase_length == 0:
            log.free(*vectors)
            site = f"phase.c:{1 + step // phase_length}"
            vectors = [log.allocate(choose_size(rng, MIB), site) for _ in range(rng.randint(2, 12))]
        log.free(log.allocate(KIB, "reduce.c:1"))


FAMILIES: list[Family] = [
    training,
    epochs_with_validation,
    request_server,
    token_decoding,
    memoized_plans,
    adaptive_mesh,
    producer_consumer,
    phased_solver,
]
