"""Unmodified programs in real frameworks, under `vram run --preload --pool on`."""

import os

from harness import CommandTest, main, needs, on_mock, print_measurement

# In the program, because the tool loads the mock too and would overwrite the file.
REQUEST_SUMMARY = """
    import os
    os.environ["MOCK_SUMMARY"] = "calls.txt"
"""
NUMBA = """
    import numpy
    from numba import cuda
    for step in range(200):
        arrays = [cuda.device_array(1000 * (1 + (step + index) % 7) ** 3, numpy.float32) for index in range(5)]
        host = numpy.arange(step + 1)
        assert (cuda.to_device(host).copy_to_host() == host).all()
"""
TORCH = """
    import torch
    for step in range(200):
        tensors = [torch.empty(1000 * (1 + (step + index) % 7) ** 4, device="cuda") for index in range(5)]
        host = torch.arange(step + 1)
        assert host.cuda().cpu().equal(host)
"""


@on_mock
class Pooling(CommandTest):
    def count_driver_allocations(self, program, *flags, **settings):
        """The mock's own count. The pool must be the build of libvram that runs on the mock."""
        preloads = f"{self.environment['LD_PRELOAD']} {os.environ['LIBVRAM']}"
        program = REQUEST_SUMMARY + program
        self.trace_program(program, flags=("--preload", *flags), LD_PRELOAD=preloads, **settings)
        counts = dict(line.split() for line in (self.directory / "calls.txt").read_text().splitlines())
        return int(counts["cudaMalloc"]) + int(counts.get("cudaMallocOneByte", 0))

    def assert_is_pooled(self, name, program, **settings):
        unpooled_count = self.count_driver_allocations(program, **settings)
        unpooled_peak = self.read_devices()["gpu:0"]["peak_live_bytes"]
        pooled_count = self.count_driver_allocations(program, "--pool", "on", **settings)
        print_measurement(f"{name}: {unpooled_count} driver allocations, and {pooled_count} with the pool")
        self.assertLessEqual(20 * pooled_count, unpooled_count)
        self.assertLessEqual(self.read_devices()["gpu:0"]["peak_live_bytes"], 2 * unpooled_peak)
        self.assertIn("program.py", self.run_command(self.tool, "report", "run.log"))

    @needs("numba")
    def test_numba(self):
        self.assert_is_pooled("Numba", NUMBA)

    @needs("torch")
    def test_torch_without_its_cache(self):
        self.assert_is_pooled("PyTorch", TORCH, PYTORCH_NO_CUDA_MEMORY_CACHING="1")


main()
