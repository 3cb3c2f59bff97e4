"""Builds PyTorch memory snapshots with invented numbers."""

MIB = 1 << 20
BASE = 0x7F0000000000
START_US = 1_772_000_000_000_000


def frame(filename, line, name):
    return {"filename": filename, "line": line, "name": name}


FRAMES = [
    frame("??", 0, "torch::unwind::unwind()"),
    frame("Linear.cpp", 0, "at::native::linear(at::Tensor const&)"),
    frame("/env/lib/python3.12/site-packages/torch/nn/linear.py", 125, "forward"),
    frame("/src/python/Objects/call.c", 240, "_PyObject_MakeTpCall"),
    frame("/home/ada/train.py", 31, "step"),
]


def entry(action, offset, size, time_us=0, **more):
    return {"action": action, "addr": BASE + offset, "size": size, "stream": 0, "time_us": START_US + time_us, **more}


def block(offset, size, state="active_allocated", frames=()):
    rounded = -(-size // 512) * 512
    return {"address": BASE + offset, "size": rounded, "requested_size": size, "state": state, "frames": list(frames)}


def segment(offset, size, blocks=(), device=0):
    return {"device": device, "address": BASE + offset, "total_size": size, "stream": 0, "blocks": list(blocks),
            "segment_pool_id": (0, 0), "is_expandable": False}


def training():
    """Two blocks are older than the history: one that it frees, and one that is still there at the end."""
    history = [
        entry("alloc", 4096, 3000, 10, frames=FRAMES),
        entry("free_requested", 1024, 2000, 20),
        entry("free_completed", 1024, 2000, 21),
        entry("segment_alloc", 64 * MIB, 20 * MIB, 30),
        entry("alloc", 64 * MIB, 5 * MIB, 31, frames=FRAMES, stream=0x5500),
        {"action": "oom", "size": 1 << 33, "device_free": 1 << 30, "stream": 0, "time_us": START_US + 40,
         "frames": FRAMES},
        entry("free_completed", 64 * MIB, 5 * MIB, 50),
        entry("segment_free", 64 * MIB, 20 * MIB, 60),
    ]
    blocks = [block(0, 1000, frames=FRAMES), block(1024, 2000, "inactive"), block(4096, 3000)]
    step = {"stage": "END", "name": "Optimizer.step#SGD.step", "device": 0, "time_us": START_US + 45}
    return {"segments": [segment(0, 2 * MIB, blocks)], "device_traces": [history, []],
            "allocator_settings": {"garbage_collection_threshold": 0.0, "max_split_size": -1, "conf": None},
            "external_annotations": [step]}
