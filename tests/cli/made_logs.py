"""Logs that are written here line by line, for what a simulated GPU and a small program cannot give."""

import re
from collections import Counter

from harness import GIB, MIB

GPU_BYTES = 80 * GIB


class MadeLog:
    """A level 3 log on GPUs of 80 GiB. Each line comes `interval` seconds after the one before.

    `untracked_bytes` is memory that shows only in the free counter, as in a log with no samples.
    """

    def __init__(self, header="", device="", interval=0.001, pid=7, devices=(0,), limit=None, start="09:30"):
        device += f"; Limit = {limit}" if limit else ""
        self.lines = [
            f"libvram log; Version = 1; Run = {pid:016X}; Pid = {pid}; PidStart = 1; Host = node; "
            f"Start = 2026-03-01T{start}:00.000000Z; Level = 3; Program = app{header}",
            *(
                f"libvram device; DeviceId = {n}; Name = GPU; UUID = GPU-{n + 1}; Card = {GPU_BYTES}{device}"
                for n in devices
            ),
        ]
        self.pid, self.interval, self.total, self.untracked_bytes = pid, interval, limit or GPU_BYTES, 0
        self.live: Counter = Counter()
        self.blocks: list = []

    def add(self, text):
        self.lines.append(f"{text}; Time = {len(self.lines) * self.interval:.6f}")

    def format_free_memory(self, device):
        free = min(GPU_BYTES - self.untracked_bytes, self.total) - self.live[device]
        return f"DeviceId = {device}; GPU Memory Free = {free // MIB} MB of {self.total // MIB} MB"

    def format_counters(self, size, device):
        return f"{self.format_free_memory(device)}; Rows = 1; Cols = {size}; Bytes = {size}; Live = {self.live[device]}"

    def allocate(self, size, *frames, keys="", device=0):
        """Frames are "function file:line", outermost first."""
        escaped = [re.sub(r"[\\;=|]", lambda sign: f"\\x{ord(sign[0]):02X}", frame) for frame in reversed(frames)]
        where = f"; Site = {escaped[0].split()[-1]}; Stack = {' | '.join(escaped)}" if frames else ""
        self.lines.append(f"Allocating Matrix<char> (Rows = 1, Cols = {size}) buffer on {self.format_free_memory(device)}")
        self.live[device] += size
        address = len(self.lines) << 40
        self.add(f"Allocated DeviceData = {address:016X}; {self.format_counters(size, device)}{where}{keys}")
        self.blocks.append((address, size, keys, device))
        return self.blocks[-1]

    def free(self, *blocks):
        for block in blocks:
            self.blocks.remove(block)
            address, size, keys, device = block
            self.live[device] -= size
            self.add(f"Freed buffer<char> DeviceData = {address:016X} on {self.format_counters(size, device)}{keys}")

    def mark(self, name="step", keys=""):
        self.add(f"libvram mark; Name = {name}{keys}")

    def outside(self, own_mib, others_mib, split=True):
        parts = f"; Own = {own_mib * MIB}; Others = {others_mib * MIB}" if split else ""
        self.add(f"libvram outside; DeviceId = 0; Bytes = {(own_mib + others_mib) * MIB}{parts}")

    def text(self):
        return "\n".join([*self.lines, f"libvram end; Run = {self.pid:016X}\n"])


def behind_a_wrapper():
    """Peaks at 10 MiB, and leaks 1."""
    log = MadeLog()
    wrapper = "gpu_alloc /src/util.c:7"
    mesh = log.allocate(6 * MIB, "main /src/main.c:10", "load_mesh /src/mesh.c:20", wrapper)
    work = log.allocate(3 * MIB, "main /src/main.c:11", "solve /src/solver.c:30", wrapper)
    log.allocate(MIB, "main /src/main.c:11", "solve /src/solver.c:31", "halo /src/mesh.c:40", wrapper)
    log.free(mesh)
    log.free(work)
    return log


def rotated_after(failures, **options):
    """The parts that are gone had these failures, and a peak of 90 MiB."""
    log = MadeLog("; Part = 3", **options)
    log.add(f"libvram peak; DeviceId = 0; Bytes = {90 * MIB}; Blocks = 5; Failures = {failures}")
    log.add(f"libvram peak_owner; DeviceId = 0; Bytes = {80 * MIB}; Blocks = 2; Site = mesh.c:4")
    log.free(log.allocate(MIB))
    return log


def many_stacks(count):
    log = MadeLog()
    for number in range(count):
        log.allocate(4096, "main main.c:1", f"part{number % 7} parts.c:1", f"cell{number} c.c:{number}", "grab u.c:7")
    return log


def with_a_leaking_library(split=True, **options):
    """Outside the pool, this process goes from 500 to 8,500 MiB, beside 30,000 of others."""
    log = MadeLog(**options)
    for step in range(41):
        log.outside(500 + 200 * step, 30000, split)
        log.free(log.allocate(100 * MIB))
    return log
