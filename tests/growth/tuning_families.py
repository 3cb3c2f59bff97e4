"""The program families that the growth detector's thresholds were chosen on."""

import random
from collections.abc import Iterator

from programs import KIB, MIB, Family, LogWriter, choose_size


def fixed_loop(log: LogWriter, rng: random.Random, _step_count: int) -> Iterator[None]:
    """Set-up from one loop, then the same temporaries in every step."""
    for _ in range(rng.choice([3, 20, 100])):
        log.allocate(choose_size(rng), "setup.c:1")
    sizes = [choose_size(rng) for _ in range(rng.randint(1, 6))]
    while True:
        yield
        log.free(*[log.allocate(size, f"solve.c:{line}") for line, size in enumerate(sizes, 1)])


def varying_batch(log: LogWriter, rng: random.Random, _step_count: int) -> Iterator[None]:
    """Batches of random size, each freed only after its successor is allocated."""
    batches = [log.allocate(100 * MIB, "batch.c:1") for _ in range(rng.randint(1, 3))]
    while True:
        yield
        batches.append(log.allocate(rng.randint(100, 500) * MIB, "batch.c:1"))
        log.free(batches.pop(0))


def warm_up(log: LogWriter, rng: random.Random, step_count: int) -> Iterator[None]:
    """Lazy allocations in the first steps, and a large set-up block that is freed at any step."""
    staging = log.allocate(900 * MIB, "setup.c:1")
    warm_up_count, staging_step = rng.randint(1, step_count // 4), rng.randrange(step_count)
    for step in range(step_count + 1):
        yield
        for _ in range(rng.randint(1, 4) if step < warm_up_count else 0):
            log.allocate(choose_size(rng), "lazy.c:1")
        if step == staging_step:
            log.free(staging)
        log.free(log.allocate(choose_size(rng, MIB), "solve.c:1"))


def bounded_cache(log: LogWriter, rng: random.Random, step_count: int) -> Iterator[None]:
    """Gains an entry per step for up to 70% of the run, then stops or evicts the oldest."""
    capacity, evicts = int(step_count * rng.uniform(0.05, 0.7)), rng.random() < 0.5
    size, spread, entries = choose_size(rng, high=16 * MIB), rng.choice([1, 3]), list[int]()
    while True:
        yield
        if evicts and len(entries) == capacity:
            log.free(entries.pop(0))
        if len(entries) < capacity:
            entries.append(log.allocate(rng.randint(size, size * spread), "cache.c:1"))
        log.free(log.allocate(32 * MIB, "solve.c:1"))


def periodic_cleanup(log: LogWriter, rng: random.Random, step_count: int) -> Iterator[None]:
    """Collects results, and frees them all at least twice in the run."""
    period, size, results = rng.randint(3, int(step_count / 2.2)), choose_size(rng, high=16 * MIB), []
    while True:
        yield
        results.append(log.allocate(rng.randint(size, 2 * size), "results.c:1"))
        log.free(log.allocate(32 * MIB, "solve.c:1"))
        if len(results) == period:
            log.free(*results)
            results.clear()


def worker_threads(log: LogWriter, rng: random.Random, _step_count: int) -> Iterator[None]:
    """Threads in random order, each of which allocates a few buffers and frees them at its next turn."""
    buffers: list[list[int]] = [[] for _ in range(rng.randint(2, 8))]
    while True:
        log.thread = 1
        yield
        for _ in buffers:
            worker = rng.randrange(len(buffers))
            log.thread = 2 + worker
            previous = buffers[worker]
            log.free(*previous)
            count = 0 if previous else rng.randint(1, 3)
            buffers[worker] = [log.allocate(choose_size(rng, 64 * KIB), "worker.c:1") for _ in range(count)]


def grow_only_workspace(log: LogWriter, rng: random.Random, _step_count: int) -> Iterator[None]:
    """Workspaces that are reallocated whenever a request exceeds all earlier ones."""
    workspaces = [log.allocate(KIB, f"workspace.c:{line + 1}") for line in range(rng.randint(1, 4))]
    while True:
        yield
        for line, workspace in enumerate(workspaces):
            size = rng.randint(MIB, 200 * MIB)
            if size > log.sizes[workspace]:
                log.free(workspace)
                workspaces[line] = log.allocate(size, f"workspace.c:{line + 1}")
        log.free(log.allocate(8 * MIB, "solve.c:1"))


def random_eviction(log: LogWriter, rng: random.Random, _step_count: int) -> Iterator[None]:
    """A full table in which random entries are replaced by ones of another size."""
    entries = [log.allocate(choose_size(rng, high=MIB), "table.c:1") for _ in range(rng.choice([8, 40, 150]))]
    while True:
        yield
        index = rng.randrange(len(entries))
        log.free(entries[index])
        entries[index] = log.allocate(choose_size(rng, high=MIB), "table.c:1")
        log.free(log.allocate(8 * MIB, "solve.c:1"))


def random_slots(log: LogWriter, rng: random.Random, step_count: int) -> Iterator[None]:
    """A fixed table of slots, of which random ones are filled or emptied."""
    slot_count, slots = rng.randint(4, max(8, step_count // 4)), dict[int, int]()
    while True:
        yield
        for _ in range(4):
            index = rng.randrange(slot_count)
            if index in slots:
                log.free(slots.pop(index))
            else:
                slots[index] = log.allocate(rng.randint(KIB, 32 * MIB), "slots.c:1")


def filling_cache(log: LogWriter, rng: random.Random, _step_count: int) -> Iterator[None]:
    """Keeps a block for each key, and new keys become ever rarer. Not in FAMILIES: its usual result is unknown."""
    keys, rate, size = set[int](), rng.choice([0.03, 0.1, 0.3]), choose_size(rng, high=8 * MIB)
    while True:
        yield
        for _ in range(4):
            key = int(rng.expovariate(rate))
            if key not in keys:
                keys.add(key)
                log.allocate(size, "cache.c:1")
            log.free(log.allocate(MIB, "solve.c:1"))


FAMILIES: list[Family] = [
    fixed_loop,
    varying_batch,
    warm_up,
    bounded_cache,
    periodic_cleanup,
    worker_threads,
    grow_only_workspace,
    random_eviction,
    random_slots,
]
